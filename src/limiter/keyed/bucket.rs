use core::borrow::Borrow;
use core::fmt;
use core::hash::{BuildHasher, Hash};
use core::marker::PhantomData;
use core::time::Duration;

use super::common::{decide_batch, keyed_calls};
use super::hasher::{KeyHasher, fingerprint};
use super::ledger::Ledger;
use super::one_key::OneKey;
use crate::config_error::{ConfigError, or_panic};
use crate::denied::Denied;
use crate::limit::Feedback;
use crate::limiter::Reservation;
use crate::rule::{Ask, Gcra, Quota};
use crate::time::{Clock, SystemClock, Timestamp};

/// A token bucket for each key, in a table that never locks, allocates, grows or needs cleaning.
///
/// It takes 32 bytes for each key of capacity, whatever the key's type: only a 58-bit fingerprint is
/// stored, and two keys with the same one share a budget. A key whose bucket is full again gives up
/// its slot. A key that still owes is never evicted; instead, a newcomer that finds no room is refused
/// as [`Reason::Crowded`](crate::Reason::Crowded), or goes to the [overflow](Keyed::with_overflow).
///
/// ```
/// use penstock::{Keyed, Limit, Quota, TokenBucket};
///
/// let players = Keyed::<str>::new(Quota::per_minute(2), 10_000);
/// assert!(players.try_acquire("ada", 2).is_ok());
/// assert!(players.try_acquire("ada", 1).is_err());
///
/// let server = TokenBucket::new(Quota::per_second(1_000));
/// assert!(Limit::try_acquire(&(players.key("bob"), &server), 1).is_ok());
/// ```
///
/// # One timeline
/// The table remembers the latest state that it has evicted, and a key without a slot starts from
/// there. So a call stamped earlier than an eviction can find fewer permits than its key had. Take
/// all timestamps from one clock, and never from a client: one far in the future can evict keys
/// that still owe, and hold back newcomers until those debts are paid.
///
/// # Refunds and cancels that race
/// Up to 63 threads can give permits back to one key at the same instant; any more forfeit theirs.
/// Giving back also lets a key reach a state that its slot held before, so a take, a charge or a
/// pause that is suspended across an eviction can land on the slot's next key, which bears it too.
/// The call notices and starts again, unless it is suspended once more until that key has been
/// evicted too and its own is back in the very same slot. Only then is one call not counted.
pub struct Keyed<K: ?Sized, C = SystemClock, S = KeyHasher> {
    ledger: Ledger<Gcra>,
    hasher: S,
    clock: C,
    keys: PhantomData<fn(&K)>,
}

impl<K: ?Sized> Keyed<K> {
    /// A full bucket for every key, with room for `capacity` keys to owe at one time.
    ///
    /// # Panics
    /// If `capacity` is zero or above 268,435,456.
    #[track_caller]
    pub fn new(quota: Quota, capacity: usize) -> Self {
        or_panic(Self::try_new(quota, capacity))
    }

    /// [`Keyed::new`] for sizes from configuration.
    ///
    /// # Errors
    /// If `capacity` is zero or above 268,435,456.
    pub fn try_new(quota: Quota, capacity: usize) -> Result<Self, ConfigError> {
        let ledger = Ledger::new(Gcra::new(quota), capacity)?;
        Ok(Self { ledger, hasher: KeyHasher::random(), clock: SystemClock, keys: PhantomData })
    }
}

keyed_calls!(Keyed);

impl<K: ?Sized, C: Clock, S: BuildHasher> Keyed<K, C, S> {
    /// [`TokenBucket::reserve`](crate::TokenBucket::reserve) for `key`.
    ///
    /// # Errors
    /// If the wait would be longer, `n` is above the burst, or the table has no room.
    pub fn reserve<Q: Hash + ?Sized>(
        &self,
        key: &Q,
        n: u64,
        max_wait: Duration,
    ) -> Result<Reservation<'_>, Denied>
    where
        K: Borrow<Q>,
    {
        self.reserve_at(key, n, max_wait, self.now())
    }

    /// [`reserve`](Keyed::reserve) at `now`.
    ///
    /// # Errors
    /// If the wait would be longer, `n` is above the burst, or the table has no room.
    pub fn reserve_at<Q: Hash + ?Sized>(
        &self,
        key: &Q,
        n: u64,
        max_wait: Duration,
        now: Timestamp,
    ) -> Result<Reservation<'_>, Denied>
    where
        K: Borrow<Q>,
    {
        self.book(fingerprint(&self.hasher, key), Ask::prepaid(n, max_wait), now)
    }

    /// [`TokenBucket::reserve_on_credit`](crate::TokenBucket::reserve_on_credit) for `key`.
    ///
    /// # Errors
    /// If the wait would be longer, or the table has no room.
    pub fn reserve_on_credit<Q: Hash + ?Sized>(
        &self,
        key: &Q,
        n: u64,
        max_wait: Duration,
    ) -> Result<Reservation<'_>, Denied>
    where
        K: Borrow<Q>,
    {
        self.reserve_on_credit_at(key, n, max_wait, self.now())
    }

    /// [`reserve_on_credit`](Keyed::reserve_on_credit) at `now`.
    ///
    /// # Errors
    /// If the wait would be longer, or the table has no room.
    pub fn reserve_on_credit_at<Q: Hash + ?Sized>(
        &self,
        key: &Q,
        n: u64,
        max_wait: Duration,
        now: Timestamp,
    ) -> Result<Reservation<'_>, Denied>
    where
        K: Borrow<Q>,
    {
        self.book(fingerprint(&self.hasher, key), Ask::on_credit(n, max_wait), now)
    }

    fn book(&self, print: u64, ask: Ask, now: Timestamp) -> Result<Reservation<'_>, Denied> {
        let (receipt, due) = self.ledger.book(print, ask, now)?;
        Ok(Reservation::new(&self.ledger, receipt, now, due))
    }
}
