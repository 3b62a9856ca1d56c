//! A keyed table with several quotas, which can change while it is in use.

mod calls;
mod limiter;
mod lowering;
#[cfg(feature = "host")]
mod mixed;
mod rule;
mod tier;

pub use limiter::Tiered;
pub(crate) use tier::Tier;
#[cfg(feature = "host")]
pub(crate) use {
    calls::tiered_calls,
    limiter::{check_tiers, debts_capacity},
    rule::MAX_TIERS,
};
