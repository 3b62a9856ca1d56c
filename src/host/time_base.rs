//! The words of a file from which its clock is set.
//!
//! The file's time is the time since boot plus an offset. The first process to open the file in each
//! boot sets the offset, so that the time goes on from the wall clock but never backwards.

use crate::rule::{join, split};
use crate::sync::{AtomicU64, AtomicU128, Ordering, update_wide};
use crate::time::Timestamp;

/// How far ahead the ceiling is put, so that it is written once a second. No reboot is quicker.
const CEILING_LEAD_NANOS: u64 = 1_000_000_000;

/// The layout is part of the file's format.
#[repr(C)]
pub(super) struct TimeBase {
    /// The hash of a boot's id in the high half, and that boot's offset, wrapping, in the low. One
    /// CAS sets both, and nothing changes them again in that boot.
    pub(super) base: AtomicU128,
    /// A time that no reading has passed. Relaxed: only a later boot acts on it.
    pub(super) ceiling: AtomicU64,
}

impl TimeBase {
    /// The offset of `boot`, which this call sets if it is the first in that boot. `None` if the time
    /// would be past the horizon.
    pub(super) fn offset(
        &self,
        boot: u64,
        since_boot: impl Fn() -> u64,
        wall_time: impl Fn() -> u64,
    ) -> Option<u64> {
        let change = update_wide(&self.base, |base| {
            let (since_boot, (id, offset)) = (since_boot(), split(base));
            let now = if id == boot {
                since_boot.wrapping_add(offset)
            } else {
                wall_time().max(self.ceiling.load(Ordering::Relaxed))
            };
            let is_in_range = now <= Timestamp::HORIZON.as_nanos();
            is_in_range.then_some(join(boot, now.wrapping_sub(since_boot))).ok_or(())
        });
        change.ok().map(|change| split(change.after).1)
    }

    /// Keeps the ceiling at or above a reading that is about to be used.
    #[inline]
    pub(super) fn cover(&self, now: u64) {
        if now > self.ceiling.load(Ordering::Relaxed) {
            self.raise(now);
        }
    }

    #[cold]
    #[inline(never)]
    fn raise(&self, now: u64) {
        self.ceiling.fetch_max(now.saturating_add(CEILING_LEAD_NANOS), Ordering::Relaxed);
    }
}
