use alloc::boxed::Box;
use core::borrow::Borrow;
use core::fmt;
use core::hash::{BuildHasher, Hash};
use core::marker::PhantomData;

use super::key::TieredKey;
use super::tier::Tier;
use super::words::{
    BorrowWords, TieredWords, TiersHeader, check_tiers, debts_capacity, holds_capacity,
};
use crate::config_error::{ConfigError, or_panic};
use crate::denied::Denied;
use crate::limit::{Control, Feedback};
use crate::limiter::keyed::common::table_calls;
use crate::limiter::keyed::hasher::{KeyHasher, hash_key};
use crate::limiter::keyed::now::Now;
use crate::limiter::keyed::one_key::{KeyCalls, OneKey};
use crate::limiter::keyed::owned_table::OwnedTable;
use crate::limiter::keyed::table::check_capacity;
use crate::rule::Quota;
use crate::sync::SpinLock;
use crate::time::{Clock, SystemClock, Timestamp};

/// A token bucket for each key, with up to 64 quotas that can change while it runs, and with bans.
///
/// Each call names its key's tier: an index into the quotas. Like [`Keyed`](crate::Keyed), it never
/// locks, allocates, grows or needs cleaning, and what that says of [time](crate::Keyed#one-timeline)
/// holds here. It takes 59 bytes for each key of capacity.
///
/// ```
/// use std::time::Duration;
/// use penstock::{Quota, Tiered, Timestamp};
///
/// const GUEST: usize = 0;
/// const MEMBER: usize = 1;
/// let players = Tiered::<str>::new(&[Quota::per_second(10), Quota::per_second(50)], 10_000);
/// let now = Timestamp::ZERO;
///
/// // What a key has used follows it from tier to tier.
/// assert!(players.try_acquire_at("ada", GUEST, 10, now).is_ok());
/// assert!(players.try_acquire_at("ada", MEMBER, 41, now).is_err());
/// assert!(players.try_acquire_at("ada", MEMBER, 40, now).is_ok());
/// ```
///
/// # Moving between tiers
/// A key moves with a grant, a charge or a reset in another tier. A refusal moves nothing: the key goes
/// on paying its debt at its old tier's rate, and `retry_after` says so.
///
/// Pass one key's timestamps in order where it moves. Otherwise it can gain what the faster tier
/// refills in the time that the timestamps went back. A call on a key that reads the clock is always
/// in order. A group or a wait passes on a reading, which is out of order if its thread is suspended.
///
/// # Exactness
/// A tier counts to within a nanosecond's refill at the fastest rate that it has had, or at one permit
/// an hour if that is faster. So its waits are exact to the nanosecond, unless its rate is under one permit
/// a month, or it has had one a thousand times faster. After 10⁹ a second, 10 a second is off by up to 50 µs.
pub struct Tiered<K: ?Sized, C = SystemClock, S = KeyHasher> {
    table: OwnedTiers,
    hasher: S,
    clock: C,
    keys: PhantomData<fn(&K)>,
}

struct OwnedTiers {
    header: TiersHeader,
    tiers: Box<[Tier]>,
    debts: OwnedTable,
    holds: OwnedTable,
    is_evicting: bool,
    setters: SpinLock<()>,
    capacity: usize,
}

impl<K: ?Sized, C: Clock, S> BorrowWords for Tiered<K, C, S> {
    #[inline]
    fn words(&self) -> TieredWords<'_> {
        TieredWords {
            header: &self.table.header,
            tiers: &self.table.tiers,
            debts: self.table.debts.borrow(),
            holds: self.table.holds.borrow(),
            is_evicting: self.table.is_evicting,
            clock: &self.clock,
        }
    }
}

impl<K: ?Sized> Tiered<K> {
    /// A full bucket for every key, with room for `capacity` keys to owe at one time, and for a third as
    /// many to be banned or paused.
    ///
    /// # Panics
    /// Where [`Tiered::try_new`] fails.
    #[track_caller]
    pub fn new(tiers: &[Quota], capacity: usize) -> Self {
        or_panic(Self::try_new(tiers, capacity))
    }

    /// [`Tiered::new`] for sizes from configuration.
    ///
    /// # Errors
    /// If there are no tiers or more than 64, `capacity` is zero or above 268,435,456, or there is not
    /// enough memory.
    pub fn try_new(tiers: &[Quota], capacity: usize) -> Result<Self, ConfigError> {
        check_tiers(tiers.len()).and(check_capacity(capacity))?;
        let sized = |keys| OwnedTable::new(keys).map_err(|error| error.for_size(capacity));
        let table = OwnedTiers {
            header: TiersHeader::new(tiers),
            tiers: tiers.iter().copied().map(Tier::new).collect(),
            debts: sized(debts_capacity(capacity))?,
            holds: sized(holds_capacity(capacity))?,
            is_evicting: false,
            setters: SpinLock::new(()),
            capacity,
        };
        Ok(Self { table, hasher: KeyHasher::random(), clock: SystemClock, keys: PhantomData })
    }
}

table_calls!(Tiered);

impl<K: ?Sized, C, S> Tiered<K, C, S> {
    /// Makes room for a new key in a full table by forgetting another key's debt, so that a flood of
    /// spoofed keys cannot lock real ones out.
    ///
    /// Of the 16 keys in the slots that the newcomer may take, the one that owes least is forgotten,
    /// and never one that is banned or paused. So a key gets back what it owed only when the others
    /// owe at least as much. Under a flood of keys that each take n permits, a key gains at most n each
    /// time, and one that owes more than n keeps its limit exactly. Give the tiers a burst above n.
    ///
    /// ```
    /// use penstock::{Quota, Tiered, Timestamp};
    ///
    /// let joins = Tiered::<u32>::new(&[Quota::per_hour(3)], 100).evicting();
    /// let join = |address, n| joins.try_acquire_at(&address, 0, n, Timestamp::ZERO).is_ok();
    /// assert!(join(0, 3));
    /// assert!((1..10_000).all(|address| join(address, 1)));
    /// assert!(!join(0, 1));
    /// ```
    #[must_use]
    pub fn evicting(mut self) -> Self {
        self.table.is_evicting = true;
        self
    }

    /// The number of tiers.
    pub fn tier_count(&self) -> usize {
        self.table.tiers.len()
    }

    /// The quota in force in `tier`, if there is such a tier.
    pub fn quota(&self, tier: usize) -> Option<Quota> {
        self.table.tiers.get(tier)?.quota()
    }
}

impl<K: ?Sized, C: Clock, S: BuildHasher> Tiered<K, C, S> {
    /// Takes `n` of `key`'s permits in `tier`, or none.
    ///
    /// ```
    /// use penstock::{ManualClock, Quota, Tiered};
    ///
    /// let tiers = [Quota::per_second(1), Quota::per_second(5)];
    /// let players = Tiered::<str>::new(&tiers, 100).with_clock(ManualClock::new());
    /// assert!(players.try_acquire("ada", 0, 5).is_err());
    /// assert!(players.try_acquire("bob", 1, 5).is_ok());
    /// ```
    ///
    /// # Errors
    /// If they are not all there, the key is banned or paused ([`Paused`](crate::Reason::Paused)), the
    /// table has no room for a new key, or there is no such tier.
    #[inline]
    pub fn try_acquire<Q: Hash + ?Sized>(&self, key: &Q, tier: usize, n: u64) -> Result<(), Denied>
    where
        K: Borrow<Q>,
    {
        self.in_tier(key, tier).try_acquire(n, &self.clock)
    }

    /// [`try_acquire`](Self::try_acquire) at `now`.
    ///
    /// # Errors
    /// As [`try_acquire`](Self::try_acquire).
    #[inline]
    pub fn try_acquire_at<Q: Hash + ?Sized>(
        &self,
        key: &Q,
        tier: usize,
        n: u64,
        now: Timestamp,
    ) -> Result<(), Denied>
    where
        K: Borrow<Q>,
    {
        self.in_tier(key, tier).take(n, 0, Now::given(now)).map(drop)
    }

    /// One key in one tier as a [`Limit`](crate::Limit): to peek, wait, settle, reset or join a group.
    ///
    /// ```
    /// use penstock::{Control, Limit, Quota, Tiered};
    ///
    /// let logins = Tiered::<str>::new(&[Quota::per_hour(5)], 10_000);
    /// let ada = logins.key("ada", 0);
    /// ada.try_acquire(2)?;
    /// assert_eq!(ada.usage().remaining(), 3);
    /// ada.reset();
    /// assert_eq!(ada.usage().remaining(), 5);
    /// # Ok::<(), penstock::Denied>(())
    /// ```
    ///
    /// A pause holds in every tier, and only a reset shortens it. A reset does not lift a ban. A charge,
    /// an adopted count or a pause that finds no room is dropped; a ban says so. In a tier that does not
    /// exist, the key has a limit of zero.
    #[inline]
    pub fn key<'a, Q: Hash + ?Sized>(
        &'a self,
        key: &Q,
        tier: usize,
    ) -> impl Feedback + Control + Copy + fmt::Debug + use<'a, K, C, S, Q>
    where
        K: Borrow<Q>,
    {
        OneKey { key: self.in_tier(key, tier), clock: &self.clock }
    }

    /// Changes a tier's rate and burst for all of its keys at once, without visiting any.
    ///
    /// Used permits carry over, and are paid back at the new rate. Callers take no lock, and a setter
    /// that is suspended holds up only other setters.
    ///
    /// ```
    /// use penstock::{Quota, Tiered};
    ///
    /// let players = Tiered::<str>::new(&[Quota::per_hour(10)], 10_000);
    /// assert!(players.try_acquire("ada", 0, 4).is_ok());
    /// players.set_quota(0, Quota::per_hour(5))?;
    /// assert!(players.try_acquire("ada", 0, 2).is_err());
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such tier.
    pub fn set_quota(&self, tier: usize, quota: Quota) -> Result<(), ConfigError> {
        self.set_quota_from(tier, quota, None)
    }

    /// [`set_quota`](Self::set_quota) from `now`, or from the tier's last change if that is later.
    ///
    /// `now` should be no earlier than any grant: the time since then refills at the new rate, whatever
    /// was granted in it. Nor does this schedule a change. A call that is stamped before `now` is judged
    /// by the new quota, less what the table's fastest rate so far refills in between.
    ///
    /// # Errors
    /// If there is no such tier.
    pub fn set_quota_at(
        &self,
        tier: usize,
        quota: Quota,
        now: Timestamp,
    ) -> Result<(), ConfigError> {
        self.set_quota_from(tier, quota, Some(now))
    }

    /// Refuses `key` in every tier before `until`, whatever is refunded, reset or changed.
    ///
    /// The key's debt is kept, and is paid off meanwhile. A second ban can only lengthen the first. Once
    /// a ban is over, its room can be reused, and it then no longer refuses a call with an older timestamp.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Quota, Reason, Tiered};
    ///
    /// let players = Tiered::<str>::new(&[Quota::per_second(10)], 10_000);
    /// players.ban("eve", players.now() + Duration::from_secs(600))?;
    /// assert_eq!(players.try_acquire("eve", 0, 1).unwrap_err().reason(), Reason::Paused);
    /// players.unban("eve");
    /// assert!(players.try_acquire("eve", 0, 1).is_ok());
    /// # Ok::<(), penstock::Denied>(())
    /// ```
    ///
    /// # Errors
    /// [`Crowded`](crate::Reason::Crowded), if other bans and pauses leave no room. Keys that owe take
    /// none of it.
    pub fn ban<Q: Hash + ?Sized>(&self, key: &Q, until: Timestamp) -> Result<(), Denied>
    where
        K: Borrow<Q>,
    {
        self.ban_at(key, until, self.now())
    }

    /// [`ban`](Self::ban) at `now`, which tells which other bans are over.
    ///
    /// # Errors
    /// As [`ban`](Self::ban).
    pub fn ban_at<Q: Hash + ?Sized>(
        &self,
        key: &Q,
        until: Timestamp,
        now: Timestamp,
    ) -> Result<(), Denied>
    where
        K: Borrow<Q>,
    {
        self.in_tier(key, 0).ban(until, now)
    }

    /// Lifts `key`'s ban, if it has one.
    pub fn unban<Q: Hash + ?Sized>(&self, key: &Q)
    where
        K: Borrow<Q>,
    {
        self.unban_at(key, self.now());
    }

    /// [`unban`](Self::unban) from `now` on.
    pub fn unban_at<Q: Hash + ?Sized>(&self, key: &Q, now: Timestamp)
    where
        K: Borrow<Q>,
    {
        self.in_tier(key, 0).unban(now);
    }

    #[inline]
    fn in_tier<Q: Hash + ?Sized>(&self, key: &Q, tier: usize) -> TieredKey<'_, Self> {
        TieredKey::new(self, hash_key(&self.hasher, key), tier)
    }

    fn count_owing(&self, now: Timestamp) -> usize {
        self.words().occupancy(now)
    }

    fn set_quota_from(
        &self,
        tier: usize,
        quota: Quota,
        time: Option<Timestamp>,
    ) -> Result<(), ConfigError> {
        self.table.setters.with(|()| self.words().set_quota(tier, quota, time))
    }
}
