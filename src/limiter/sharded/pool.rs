//! The shared bucket, and the slots that lease from it.

use alloc::boxed::Box;

use crossbeam_utils::CachePadded;

use super::slot::{Lease, Slot};
use crate::config_error::ConfigError;
use crate::denied::Denied;
use crate::limit::{Control, Limit};
use crate::limiter::TokenBucket;
use crate::memory::try_boxed_slice;
use crate::rule::Quota;
use crate::sync::{AtomicU64, Ordering, Stripes};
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

pub(super) struct Pool {
    pub(super) bucket: CachePadded<TokenBucket>,
    /// The most permits that one slot holds. Zero for a burst too small to share out.
    pub(super) lease_size: u64,
    /// The slots that `Local` handles claim for their whole life.
    pub(super) handle_slots: Box<[Slot]>,
    /// The slots for calls through `&Sharded`.
    pub(super) stripes: Stripes<Slot>,
    /// The whole limit: the bucket's burst and the leases together.
    pub(super) quota: Quota,
    /// Tells `Local` handles of a reset. Relaxed: one that learns late only passes its lease by.
    resets: AtomicU64,
}

impl Pool {
    pub(super) fn new(quota: Quota, shards: usize) -> Result<Self, ConfigError> {
        let stripes = Stripes::try_new("shards", shards, Slot::new)?;
        let handle_slots = try_boxed_slice("shards", shards, |_| Slot::new(false))?;
        let slots = (handle_slots.len() + stripes.all().len()) as u64;
        // A lease of one permit would save no draw.
        let lease_size = match (quota.burst() / 8 / slots).min(MAX_LEASE) {
            1 => 0,
            size => size,
        };
        // Leased permits can be hoarded while the bucket refills, so they come out of its burst.
        let bucket = TokenBucket::new(quota.with_burst(quota.burst() - slots * lease_size));
        let (bucket, resets) = (CachePadded::new(bucket), AtomicU64::new(0));
        Ok(Self { bucket, lease_size, handle_slots, stripes, quota, resets })
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.stripes.all().iter().map(|stripe| &**stripe).chain(&self.handle_slots)
    }

    /// Fills the bucket, and frees the slots that a call stamped after `now` has put out of use.
    pub(super) fn reset(&self, now: Timestamp) {
        self.bucket.reset_at(now);
        self.slots().for_each(|slot| slot.rewind(now));
        self.resets.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn resets(&self) -> u64 {
        self.resets.load(Ordering::Relaxed)
    }

    /// Whether `n` permits are there, counting `held` leased ones.
    #[inline]
    pub(super) fn check(&self, held: u64, n: u64, now: Timestamp) -> Result<(), Denied> {
        if n > self.bucket.home().burst() {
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
        if n > self.bucket.home().burst() {
            return Err(Denied::TOO_LARGE);
        }
        let short = n - lease.permits;
        // Untimed spends may have come after `now`. Only the clock can tell.
        let latest =
            if lease.untimed && stamp == Stamp::Given { now.max(clock.now()) } else { now };
        let extra = if latest == now { self.lease_size } else { 0 };
        let drawn = self.bucket.home().take_between(short, short + extra, now)?;
        *lease = Lease { permits: drawn - short, latest, untimed: stamp == Stamp::Read };
        Ok(())
    }
}
