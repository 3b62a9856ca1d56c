//! A keyed table with several quotas, which can change while it is in use.

mod limiter;
mod lowering;
mod rule;
mod tier;

pub use limiter::Tiered;
#[cfg(feature = "host")]
pub(crate) use limiter::{check_tiers, debts_capacity};
pub(crate) use tier::Tier;
