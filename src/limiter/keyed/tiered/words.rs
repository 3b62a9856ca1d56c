//! All the words of a tiered table, borrowed from the heap or from a file.

use core::time::Duration;

use super::holds::Holds;
use super::state::{MAX_TIERS, State};
use super::tier::Tier;
use crate::config_error::ConfigError;
use crate::limiter::keyed::table::{Eviction, Key, KeyHash, Table};
use crate::rule::{Debt, Quota, Rate};
use crate::sync::{AtomicU64, Ordering};
use crate::time::{Clock, Timestamp};

/// What all tiers share.
#[repr(C, align(64))]
pub(crate) struct TiersHeader {
    /// The highest [`Rate`] that any tier has had. Relaxed: it is raised before a quota is announced,
    /// and read after a tier.
    fastest: AtomicU64,
    /// See [`Holds::in_use`].
    holds_in_use: [AtomicU64; 2],
    /// In nanoseconds, the furthest that a ban's timestamp has been behind the clock.
    /// Relaxed: it only guides which ban gives up its room.
    ban_lag: AtomicU64,
}

impl TiersHeader {
    pub(crate) fn new(quotas: &[Quota]) -> Self {
        let fastest = quotas.iter().map(|&quota| Rate::of(quota).0).max().unwrap_or(0);
        Self {
            fastest: AtomicU64::new(fastest),
            holds_in_use: Default::default(),
            ban_lag: AtomicU64::new(0),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct TieredWords<'a> {
    pub(crate) header: &'a TiersHeader,
    /// At most [`MAX_TIERS`].
    pub(crate) tiers: &'a [Tier],
    /// Its floor is the latest time at which an evicted key became full.
    pub(crate) debts: Table<'a>,
    pub(crate) holds: Table<'a>,
    /// Whether a newcomer may take the slot of a key that still owes.
    pub(crate) is_evicting: bool,
    /// For the time of a change of quota that is under way, which any call may have to fix.
    pub(crate) clock: &'a dyn Clock,
}

/// The owner of a tiered table's words.
pub(crate) trait BorrowWords {
    fn words(&self) -> TieredWords<'_>;
}

pub(crate) fn check_tiers(count: usize) -> Result<(), ConfigError> {
    ConfigError::check_size("number of tiers", count, MAX_TIERS)
}

/// What the table of debts is sized for. The spare room keeps more keys in their home lines, which
/// pays for a tier's arithmetic.
pub(crate) const fn debts_capacity(capacity: usize) -> usize {
    in_even_pairs(capacity + capacity / 2)
}

/// What the table of holds is sized for.
pub(crate) const fn holds_capacity(capacity: usize) -> usize {
    in_even_pairs(capacity.div_ceil(3))
}

/// To find the holds of a key that it might evict, a table must tell the key's pairs from its entry.
const fn in_even_pairs(capacity: usize) -> usize {
    capacity.next_multiple_of(8)
}

impl<'a> TieredWords<'a> {
    /// From `time`, or else from now. For one setter at a time.
    pub(crate) fn set_quota(
        self,
        tier: usize,
        quota: Quota,
        time: Option<Timestamp>,
    ) -> Result<(), ConfigError> {
        ConfigError::check_count("tier", tier as u64, 0, self.tiers.len() as u64 - 1)?;
        self.header.fastest.fetch_max(Rate::of(quota).0, Ordering::Relaxed);
        self.tiers[tier].set(quota, time, self.clock);
        Ok(())
    }

    pub(crate) fn occupancy(self, now: Timestamp) -> usize {
        self.debts.occupancy(State::BITS, &self, now)
    }

    #[inline]
    pub(super) fn key(self, hash: KeyHash) -> Key<'a> {
        self.debts.key(hash, State::BITS)
    }

    #[inline]
    pub(super) fn holds(self) -> Holds<'a> {
        Holds { table: self.holds, in_use: &self.header.holds_in_use }
    }

    pub(super) fn note_ban_at(self, now: Timestamp) {
        let lag = self.clock.now().as_nanos().saturating_sub(now.as_nanos());
        self.header.ban_lag.fetch_max(lag, Ordering::Relaxed);
    }

    /// The clock's time, as those who ban count it. Their timestamps can have another origin.
    pub(super) fn time_of_bans(self) -> Timestamp {
        self.clock.now() - Duration::from_nanos(self.header.ban_lag.load(Ordering::Relaxed))
    }

    /// See [`Holds::end`].
    #[inline]
    pub(super) fn hold_end(self, key: Key<'_>) -> Option<Timestamp> {
        let holds = self.holds();
        holds.are_in_use().then(|| holds.end(self.debts.identity(key))).flatten()
    }

    #[inline]
    pub(super) fn fastest(self) -> Rate {
        Rate(self.header.fastest.load(Ordering::Relaxed))
    }

    /// What a key owes in its own tier, at `now` or at that tier's last change if later.
    #[inline]
    pub(super) fn debt(self, state: State, now: Timestamp) -> Option<Debt> {
        let refill = self.tiers.get(state.tier())?.refill(self.clock);
        Some(Debt::new(refill, state.full_at(), refill, now.max(refill.since())))
    }
}

// Only a damaged file has a key in a tier that does not exist. It counts as idle.
impl Eviction for TieredWords<'_> {
    fn floor_if_idle(&self, state: u128, now: Timestamp) -> Option<u64> {
        let owes = self.debt(State(state), now).is_some_and(|debt| debt.owed() > 0);
        let idle = (!owes).then(|| self.idle_time(state))?;
        (idle <= now).then_some(idle.as_nanos())
    }

    fn idle_time(&self, state: u128) -> Timestamp {
        self.debt(State(state), Timestamp::ZERO).map_or(Timestamp::ZERO, |debt| debt.full_time())
    }

    fn forgives(&self) -> bool {
        self.is_evicting
    }

    fn forgivable_debt(&self, key: Key<'_>, state: u128, now: Timestamp) -> Option<u128> {
        let state = State(state);
        if state.is_held() && self.hold_end(key).is_some_and(|end| now < end) {
            return None;
        }
        self.debt(state, now).map(|debt| debt.owed())
    }
}
