//! Timestamps and clocks.

mod clock;
#[cfg(all(feature = "std", not(penstock_loom)))]
mod counter;
#[cfg(all(feature = "std", not(penstock_loom)))]
mod line;
#[cfg(feature = "std")]
mod manual;
#[cfg(feature = "std")]
mod os;
#[cfg(feature = "std")]
mod real;
#[cfg(all(feature = "std", not(penstock_loom)))]
mod steered;
mod timestamp;
#[cfg(all(feature = "std", not(penstock_loom)))]
mod trust;
#[cfg(all(feature = "std", target_arch = "x86_64", not(penstock_loom)))]
mod tsc;

pub(crate) use clock::LOOK_AGAIN;
#[cfg(feature = "std")]
pub(crate) use clock::park_for;
pub use clock::{Clock, SystemClock, SystemReading};
#[cfg(feature = "std")]
pub use manual::ManualClock;
#[cfg(feature = "std")]
#[allow(unused_imports, reason = "only the `host` feature uses it")]
pub(crate) use os::boot_offset;
#[cfg(feature = "std")]
pub use real::{PreciseClock, StdClock};
pub use timestamp::Timestamp;
pub(crate) use timestamp::saturating_nanos;
