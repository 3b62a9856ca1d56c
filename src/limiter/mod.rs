//! One limiter a module: a rule, some atomics, a clock.

mod adjustable;
mod bulkhead;
mod fixed_window;
mod gate;
#[cfg(feature = "alloc")]
pub(crate) mod keyed;
mod meter;
mod pause;
mod protocol;
mod reservation;
#[cfg(feature = "std")]
mod sharded;
#[cfg(feature = "alloc")]
mod sliding;
mod token_bucket;
mod warm_up;

pub use adjustable::Adjustable;
#[cfg(feature = "alloc")]
pub use bulkhead::OwnedGuard;
pub use bulkhead::{Bulkhead, Guard};
pub use fixed_window::FixedWindow;
#[cfg(penstock_loom)]
pub use fixed_window::loom::ChangingWindow;
pub use gate::Gate;
#[cfg(feature = "alloc")]
pub use keyed::{Delay, KeyHasher, Keyed, KeyedWindow, LimitReq, Tiered, Verdict};
pub use meter::{Meter, MeterState};
#[cfg(feature = "host")]
pub(crate) use pause::Pause;
pub(crate) use protocol::Protocol;
pub use reservation::Reservation;
#[cfg(feature = "std")]
pub use sharded::{Local, Sharded};
#[cfg(feature = "alloc")]
pub use sliding::SlidingWindow;
pub use token_bucket::TokenBucket;
pub use warm_up::WarmUp;
#[cfg(feature = "host")]
pub(crate) use {
    adjustable::{Bucket, BucketWords, Rules},
    fixed_window::{Fixed, Stamped},
    protocol::{Terms, impl_limit_by_protocol},
    sliding::{Log, MAX_SLIDING_LIMIT, Refunds, Sliding},
};
