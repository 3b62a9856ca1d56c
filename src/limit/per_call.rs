use core::time::Duration;

use super::{Limit, Receipt};
use crate::denied::Denied;
use crate::time::Timestamp;

/// A view of a limit that counts calls: whatever a call asks for, it takes one permit.
///
/// With it, one group can count both messages and their weight, and pace a queue or a wait.
///
/// ```
/// use penstock::{Limit, PerCall, Quota, Timestamp, TokenBucket};
///
/// let packets = TokenBucket::new(Quota::per_second(100));
/// let bytes = TokenBucket::new(Quota::per_second(64_000));
/// let now = Timestamp::ZERO;
/// (PerCall::new(&packets), &bytes).try_acquire_at(1_200, now)?;
/// assert_eq!((packets.available_at(now), bytes.available_at(now)), (99, 62_800));
/// # Ok::<(), penstock::Denied>(())
/// ```
///
/// Charge or refund the limit inside, since a weight does not tell how many calls it stands for. To
/// keep some calls back, put a [`Headroom`](crate::Headroom) inside too.
#[derive(Clone, Copy, Debug)]
pub struct PerCall<L>(L);

impl<L: Limit> PerCall<L> {
    /// A view that takes one of `limit`'s permits for each call.
    pub const fn new(limit: L) -> Self {
        Self(limit)
    }

    /// The limit inside.
    pub const fn get_ref(&self) -> &L {
        &self.0
    }
}

impl<L: Limit> Limit for PerCall<L> {
    #[inline]
    fn now(&self) -> Timestamp {
        self.0.now()
    }

    #[inline]
    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.0.try_acquire_at(n.min(1), now)
    }

    #[inline]
    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.0.check_at(n.min(1), now)
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        self.0.check_at(1, now).map_or(0, |()| u64::MAX)
    }

    #[inline]
    fn take_at(&self, n: u64, _keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        // What an outer view keeps is weight, which this limit does not count.
        self.0.take_at(n.min(1), 0, now)
    }

    fn undo(&self, receipt: Receipt) -> bool {
        self.0.undo(receipt)
    }

    fn book_at(&self, n: u64, max_wait: Duration, now: Timestamp) -> Result<Timestamp, Denied> {
        self.0.book_at(n.min(1), max_wait, now)
    }

    #[cfg(feature = "std")]
    fn park_on_clock(&self, deadline: Timestamp) {
        self.0.park_on_clock(deadline);
    }
}
