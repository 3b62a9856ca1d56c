//! Timestamps and clocks.

mod clock;
#[cfg(feature = "std")]
mod manual;
#[cfg(feature = "std")]
mod real;
mod timestamp;

#[cfg(feature = "std")]
pub(crate) use clock::park_for;
pub use clock::{Clock, SystemClock};
#[cfg(feature = "std")]
pub use manual::ManualClock;
#[cfg(feature = "std")]
pub use real::{PreciseClock, StdClock};
pub use timestamp::Timestamp;
pub(crate) use timestamp::saturating_nanos;
