//! The only door to atomics, spinning and parking. The loom build swaps what stands behind it.

#[cfg(penstock_loom)]
#[path = "sync/loom.rs"]
mod platform;
#[cfg(not(penstock_loom))]
#[path = "sync/native.rs"]
mod platform;

#[cfg(all(feature = "std", not(penstock_loom)))]
mod futex;
mod halves;
#[cfg(feature = "host")]
mod memo;
#[cfg(feature = "std")]
mod openings;
#[cfg(feature = "std")]
mod signal;
mod spin_lock;
#[cfg(feature = "std")]
mod stripes;
#[cfg(feature = "async")]
mod task_line;
mod update;
#[cfg(feature = "alloc")]
mod versioned;
#[cfg(feature = "std")]
mod waker_slots;
mod wide;

pub(crate) use core::sync::atomic::Ordering;
pub(crate) use halves::{load_by_high, load_by_low};
#[cfg(feature = "host")]
pub(crate) use memo::Memo;
#[cfg(feature = "std")]
pub(crate) use openings::Openings;
pub(crate) use platform::*;
#[cfg(feature = "std")]
pub(crate) use signal::{Listener, Signal, this_thread};
pub(crate) use spin_lock::SpinLock;
#[cfg(feature = "std")]
pub(crate) use stripes::{Stripes, move_on};
#[cfg(feature = "async")]
pub(crate) use task_line::{TaskLine, Ticket};
pub(crate) use update::{Backoff, Change, swap_until_won, update, update_wide};
#[cfg(feature = "alloc")]
pub(crate) use versioned::Versioned;
use wide::HALVES_ARE_FASTER;
#[cfg(feature = "alloc")]
pub(crate) use wide::fence_after_replace;
pub(crate) use wide::{high_half, low_half, replace_wide};

/// Without `std` nobody can wait, so there is nobody to wake.
#[cfg(not(feature = "std"))]
pub(crate) struct Signal;

#[cfg(not(feature = "std"))]
impl Signal {
    pub(crate) const fn new() -> Self {
        Self
    }

    pub(crate) fn notify(&self) {}

    pub(crate) fn notify_one(&self) {}

    #[cfg(feature = "alloc")]
    pub(crate) fn notify_one_ordered(&self) {}
}
