//! The shared bucket, and the slots that lease from it.

use alloc::boxed::Box;
use core::time::Duration;

use crossbeam_utils::CachePadded;

use super::slot::{Lease, Slot};
use crate::config_error::ConfigError;
use crate::denied::{Denied, Reason};
use crate::limit::{Control, Limit};
use crate::limiter::TokenBucket;
use crate::memory::try_boxed_slice;
use crate::rule::Quota;
use crate::sync::{AtomicU64, Ordering, Stripes};
use crate::time::{Clock, Timestamp};

/// Enough to spread the cost of a draw to nothing; more would only strand permits.
const MAX_LEASE: u64 = 4_096;

/// How long an overloaded shard leaves the shared bucket alone. Without a rest, all shards would
/// fight over the bucket's cache line for each single permit.
const LONGEST_REST: Duration = Duration::from_micros(10);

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
    /// The permits that refill during a rest, which fit in one lease, so none is lost. It is zero at
    /// a rate that is too low for rests to gather several.
    pub(super) rest_permits: u64,
    rest: Duration,
    /// A rest that ends by this time began before the last charge or refund, and is over.
    /// Relaxed: any value only decides who asks the shared bucket.
    outdated_rests: CachePadded<AtomicU64>,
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
        let refilled =
            LONGEST_REST.as_nanos() * u128::from(quota.permits()) / quota.period().as_nanos();
        let rest_permits = match refilled.min(lease_size.into()) as u64 {
            1 => 0,
            permits => permits,
        };
        let rest = quota.refill_time(rest_permits);
        Ok(Self {
            bucket: CachePadded::new(bucket),
            lease_size,
            rest_permits,
            rest,
            outdated_rests: CachePadded::new(AtomicU64::new(0)),
            handle_slots,
            stripes,
            quota,
            resets: AtomicU64::new(0),
        })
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

    /// Sends every resting shard back to the shared bucket, whose count it no longer knows.
    pub(super) fn end_rests(&self, clock: &impl Clock) {
        if self.rest_permits > 0 {
            self.outdated_rests.store((clock.now() + self.rest).as_nanos(), Ordering::Relaxed);
        }
    }

    /// Refuses a call of a shard that rests, if its `n` permits will have refilled when the rest ends.
    #[inline(always)]
    pub(super) fn check_rest(
        &self,
        until: Timestamp,
        n: u64,
        now: Timestamp,
    ) -> Result<(), Denied> {
        if now < until
            && n <= self.rest_permits
            && until.as_nanos() > self.outdated_rests.load(Ordering::Relaxed)
        {
            return Err(Denied::until(Reason::Exhausted, until, now));
        }
        Ok(())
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
        // A shard is overloaded if it empties the bucket again soon after its last draw.
        let untimed = stamp == Stamp::Read;
        let is_soon = lease.latest < now && now <= lease.latest + 4 * self.rest;
        let rests = untimed && is_soon && drawn < short + extra;
        let rests_until = if rests { now + self.rest } else { Timestamp::ZERO };
        *lease = Lease { permits: drawn - short, latest, untimed, rests_until };
        Ok(())
    }
}
