use core::time::Duration;

use super::{Control, Feedback, Limit, Receipt, Settle, Waited};
use crate::denied::Denied;
use crate::rule::Usage;
use crate::time::Timestamp;

/// A view of a limit that counts calls: whatever a call asks for, zero too, it takes one permit.
///
/// With it, one group can count both messages and their weight, and pace a queue or a wait.
///
/// ```
/// use penstock::{Limit, PerCall, Quota, Settle, Timestamp, TokenBucket};
///
/// let packets = TokenBucket::new(Quota::per_second(100));
/// let bytes = TokenBucket::new(Quota::per_second(64_000));
/// let now = Timestamp::ZERO;
/// let uplink = (PerCall::new(&packets), &bytes);
/// uplink.try_acquire_at(1_200, now)?;
/// assert_eq!((packets.available_at(now), bytes.available_at(now)), (99, 62_800));
/// uplink.refund_at(1_200, now); // It was not sent after all.
/// assert_eq!((packets.available_at(now), bytes.available_at(now)), (100, 64_000));
/// # Ok::<(), penstock::Denied>(())
/// ```
///
/// A charge or a refund stands for one whole call too. To correct only the weight of a call that was
/// made, settle the member that counts weight, and not the group. To keep some calls back, put a
/// [`Headroom`](crate::Headroom) inside.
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
    fn try_acquire_at(&self, _weight: u64, now: Timestamp) -> Result<(), Denied> {
        self.0.try_acquire_at(1, now)
    }

    #[inline]
    fn check_at(&self, _weight: u64, now: Timestamp) -> Result<(), Denied> {
        self.0.check_at(1, now)
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        self.0.check_at(1, now).map_or(0, |()| u64::MAX)
    }

    #[inline]
    fn take_at(&self, _weight: u64, _keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        // What an outer view keeps is weight, which this limit does not count.
        self.0.take_at(1, 0, now)
    }

    #[inline]
    fn take_waited_at(
        &self,
        _weight: u64,
        waited: Waited,
        now: Timestamp,
    ) -> Result<Receipt, Denied> {
        self.0.take_waited_at(1, Waited { keep: waited.keep.and(Some(0)), ..waited }, now)
    }

    #[inline]
    fn counts_calls(&self) -> bool {
        true
    }

    fn undo(&self, receipt: Receipt) -> bool {
        self.0.undo(receipt)
    }

    fn book_at(
        &self,
        _weight: u64,
        max_wait: Duration,
        now: Timestamp,
    ) -> Result<Timestamp, Denied> {
        self.0.book_at(1, max_wait, now)
    }

    #[cfg(feature = "std")]
    fn park_on_clock(&self, deadline: Timestamp) {
        self.0.park_on_clock(deadline);
    }
}

/// Each charge or refund is of one call, whatever its weight.
impl<L: Settle> Settle for PerCall<L> {
    fn charge_at(&self, _weight: u64, now: Timestamp) {
        self.0.charge_at(1, now);
    }

    fn refund_at(&self, _weight: u64, now: Timestamp) {
        self.0.refund_at(1, now);
    }
}

/// A count of what is used is one of calls.
impl<L: Feedback> Feedback for PerCall<L> {
    fn adopt_used_at(&self, calls: u64, now: Timestamp) {
        self.0.adopt_used_at(calls, now);
    }

    fn pause_until(&self, until: Timestamp) {
        self.0.pause_until(until);
    }
}

/// The usage is in calls.
impl<L: Control> Control for PerCall<L> {
    fn usage_at(&self, now: Timestamp) -> Usage {
        self.0.usage_at(now)
    }

    fn reset_at(&self, now: Timestamp) {
        self.0.reset_at(now);
    }
}
