//! The shared bucket, and the slots that lease from it.

use alloc::boxed::Box;

use crossbeam_utils::CachePadded;

use super::stash::{Lease, Stash};
use crate::denied::Denied;
use crate::limit::Limit;
use crate::limiter::TokenBucket;
use crate::rule::Quota;
use crate::time::{Clock, Timestamp};

/// Enough to spread the cost of a draw to nothing; more would only strand permits.
const MAX_LEASE: u64 = 4_096;

/// Where a call's timestamp came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stamp {
    /// The caller. It may be stale by any amount.
    Given,
    /// The clock, after the last spend from the slot.
    Read,
}

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) bucket: CachePadded<TokenBucket>,
    /// The most permits that one slot holds. Zero for a burst too small to share out.
    pub(super) lease_size: u64,
    /// The slots that `Local` handles claim for their whole life.
    pub(super) seats: Box<[Stash]>,
}

impl Pool {
    pub(super) fn new(quota: Quota, seats: usize, stripes: usize) -> Self {
        let slots = (seats + stripes) as u64;
        // A lease of one permit would save no draw.
        let lease_size = match (quota.burst() / 8 / slots).min(MAX_LEASE) {
            1 => 0,
            size => size,
        };
        // Leased permits can be hoarded while the bucket refills, so they come out of its burst.
        let bucket = TokenBucket::new(quota.with_burst(quota.burst() - slots * lease_size));
        let seats = (0..seats).map(|_| Stash::new()).collect();
        Self { bucket: CachePadded::new(bucket), lease_size, seats }
    }

    /// Whether `n` permits are there, counting `held` leased ones.
    #[inline]
    pub(super) fn check(&self, held: u64, n: u64, now: Timestamp) -> Result<(), Denied> {
        if n > self.bucket.burst() {
            return Err(Denied::TOO_LARGE);
        }
        self.bucket.check_at(n.saturating_sub(held), now)
    }

    /// Grants `n` permits, more than `lease` holds, and fills the lease in the same draw.
    pub(super) fn draw(
        &self,
        lease: &mut Lease,
        n: u64,
        now: Timestamp,
        stamp: Stamp,
        clock: &impl Clock,
    ) -> Result<(), Denied> {
        if n > self.bucket.burst() {
            return Err(Denied::TOO_LARGE);
        }
        let short = n - lease.permits;
        // Untimed spends may have come after `now`. Only the clock can tell.
        let latest =
            if lease.untimed && stamp == Stamp::Given { now.max(clock.now()) } else { now };
        let extra = if latest == now { self.lease_size } else { 0 };
        let drawn = self.bucket.take_between(short, short + extra, now)?;
        *lease = Lease { permits: drawn - short, latest, untimed: stamp == Stamp::Read };
        Ok(())
    }
}
