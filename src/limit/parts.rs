//! Splitting a request that is more than a limit grants at once.

use super::{Call, Limit, Moment, Waiter};
use crate::denied::{Denied, Reason};

pub(crate) struct Parts {
    /// The permits that are neither taken nor handed out as a part. `None` after the last part.
    left: Option<u64>,
    /// No part but the last is larger.
    size: u64,
    /// Nor is the last one larger than this. Each part put back halves it, so that the tries end.
    largest: u64,
}

impl Parts {
    pub(crate) const fn new(n: u64) -> Self {
        Self { left: Some(n), size: n, largest: n }
    }

    /// The next part to wait for. Before any but the last, it takes what is there at `now`, so that
    /// no window closes with permits unused.
    pub(crate) fn next(
        &mut self,
        waiter: &mut Waiter,
        limit: &(impl Limit + ?Sized),
        now: Moment,
    ) -> Option<u64> {
        let fits = |n| {
            !limit.plumb_check(Call::new(n, now)).is_err_and(|no| no.reason() == Reason::TooLarge)
        };
        let mut left = self.left.take()?;
        if left <= self.largest && fits(left) {
            return Some(left);
        }
        let there = left.min(limit.plumb_available(waiter.stamp(now)));
        if there > 0 && waiter.take_if_there(limit, there, now) {
            left -= there;
        }
        // With half of the burst at most, a bucket still has room to refill while the waiter wakes.
        while self.size > 1 && !fits(self.size.saturating_mul(2)) {
            self.size /= 2;
        }
        let part = self.size.min(left);
        self.left = (part < left).then_some(left - part);
        Some(part)
    }

    /// Takes back a refused part if smaller ones may pass, as when a burst was lowered meanwhile.
    pub(crate) fn put_back(&mut self, part: u64, denied: Denied) -> Result<(), Denied> {
        if denied.reason() != Reason::TooLarge || part <= 1 {
            return Err(denied);
        }
        self.left = Some(self.left.unwrap_or(0) + part);
        self.largest = part / 2;
        self.size = self.size.min(self.largest);
        Ok(())
    }
}
