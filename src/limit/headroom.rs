use super::{Feedback, Limit, Receipt, Settle, with_kept};
use crate::denied::Denied;
use crate::time::Timestamp;

/// A view of a limit that leaves some permits untouched, so that orders cannot starve cancels.
///
/// The check and the take are one atomic step, so racing callers cannot eat into what is kept.
///
/// ```
/// use penstock::{Headroom, Limit, Quota, Timestamp, TokenBucket};
///
/// let cancels = TokenBucket::new(Quota::per_second(15).with_burst(30));
/// let orders = Headroom::new(&cancels, 10);
/// assert_eq!(orders.acquire_up_to_at(30, Timestamp::ZERO), 20);
/// assert!(cancels.try_acquire_at(10, Timestamp::ZERO).is_ok());
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Headroom<L> {
    limit: L,
    keep: u64,
}

impl<L: Limit> Headroom<L> {
    /// A view of `limit` that grants only while `keep` permits would be left.
    pub const fn new(limit: L, keep: u64) -> Self {
        Self { limit, keep }
    }

    /// The whole limit, kept permits included.
    pub const fn get_ref(&self) -> &L {
        &self.limit
    }
}

impl<L: Limit> Limit for Headroom<L> {
    #[inline]
    fn now(&self) -> Timestamp {
        self.limit.now()
    }

    #[inline]
    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.take_at(n, 0, now).map(drop)
    }

    #[inline]
    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.limit.check_at(with_kept(n, self.keep), now)
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        self.limit.available_at(now).saturating_sub(self.keep)
    }

    #[inline]
    fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        self.limit.take_at(n, keep.saturating_add(self.keep), now)
    }

    fn undo(&self, receipt: Receipt) -> bool {
        self.limit.undo(receipt)
    }

    #[cfg(feature = "std")]
    fn park_on_clock(&self, deadline: Timestamp) {
        self.limit.park_on_clock(deadline);
    }
}

impl<L: Settle> Settle for Headroom<L> {
    fn charge_at(&self, n: u64, now: Timestamp) {
        self.limit.charge_at(n, now);
    }

    fn refund_at(&self, n: u64, now: Timestamp) {
        self.limit.refund_at(n, now);
    }
}

impl<L: Feedback> Feedback for Headroom<L> {
    fn adopt_used_at(&self, used: u64, now: Timestamp) {
        self.limit.adopt_used_at(used, now);
    }

    fn pause_until(&self, until: Timestamp) {
        self.limit.pause_until(until);
    }
}
