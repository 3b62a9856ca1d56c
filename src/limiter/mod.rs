//! One limiter a file: a rule, some atomics, a clock.

mod reservation;
#[cfg(feature = "std")]
mod sharded;
mod token_bucket;

pub use reservation::Reservation;
#[cfg(feature = "std")]
pub use sharded::{Local, Sharded};
pub use token_bucket::TokenBucket;
