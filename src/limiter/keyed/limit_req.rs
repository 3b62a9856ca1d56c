use core::borrow::Borrow;
use core::fmt;
use core::hash::{BuildHasher, Hash};
use core::time::Duration;

use super::bucket::Keyed;
use super::hasher::KeyHasher;
use crate::config_error::{ConfigError, or_panic};
use crate::denied::{Denied, Reason};
use crate::limit::Control;
use crate::rule::Quota;
use crate::time::{Clock, SystemClock, Timestamp};

/// nginx's `limit_req`, from nginx's own numbers: go now, go after a delay, or be rejected.
///
/// As in nginx, `burst` counts the requests in excess of the rate, so `burst=5` accepts six at once.
///
/// ```
/// use std::time::Duration;
/// use penstock::{Delay, LimitReq, Quota, Timestamp, Verdict};
///
/// // limit_req_zone $key zone=one:10m rate=10r/s;  limit_req zone=one burst=2 delay=1;
/// let zone = LimitReq::<str>::new(Quota::per_second(10), 2, Delay::After(1), 100_000);
/// let request = || zone.decide_at("visitor", Timestamp::ZERO);
/// assert_eq!([request(), request()], [Verdict::Go, Verdict::Go]);
/// assert_eq!(request(), Verdict::Delay(Duration::from_millis(100)));
/// assert!(matches!(request(), Verdict::Reject(_)));
/// ```
pub struct LimitReq<K: ?Sized, C = SystemClock, S = KeyHasher> {
    buckets: Keyed<K, C, S>,
    max_wait: Duration,
}

/// Which excess requests a [`LimitReq`] delays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Delay {
    /// Every one, which is nginx's default.
    #[default]
    All,
    /// Those after the first so many: nginx's `delay=`.
    After(u64),
    /// None: nginx's `nodelay`.
    Never,
}

/// What a [`LimitReq`] says of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Verdict {
    /// Serve it now.
    Go,
    /// Serve it after this long. Its place is booked.
    Delay(Duration),
    /// Turn it away. The retry time is when a request would be accepted, perhaps with a delay.
    Reject(Denied),
}

impl<K: ?Sized> LimitReq<K> {
    /// A zone for `capacity` keys. Of `rate`, the permits and the period count, and not its burst.
    ///
    /// # Panics
    /// Where [`LimitReq::try_new`] fails.
    #[track_caller]
    pub fn new(rate: Quota, burst: u64, delay: Delay, capacity: usize) -> Self {
        or_panic(Self::try_new(rate, burst, delay, capacity))
    }

    /// [`LimitReq::new`] for numbers from configuration.
    ///
    /// # Errors
    /// If `burst` takes 100 years to drain, `capacity` is zero or above 268,435,456, or there is not
    /// enough memory.
    pub fn try_new(
        rate: Quota,
        burst: u64,
        delay: Delay,
        capacity: usize,
    ) -> Result<Self, ConfigError> {
        ConfigError::check_count("burst", burst, 0, rate.max_burst() - 1)?;
        let undelayed = match delay {
            Delay::All => 0,
            Delay::After(requests) => requests.min(burst),
            Delay::Never => burst,
        };
        let buckets = Keyed::try_new(rate.try_with_burst(undelayed + 1)?, capacity)?;
        let rounding = if undelayed == 0 { rounding_of_line(rate, burst) } else { Duration::ZERO };
        Ok(Self { buckets, max_wait: rate.refill_time(burst - undelayed) + rounding })
    }
}

/// On a bucket of one permit, each booking can come up to a nanosecond late and delay the rest.
/// That must not cost the last request its place, nor add up to a place for one more.
fn rounding_of_line(rate: Quota, length: u64) -> Duration {
    if rate.period().as_nanos().is_multiple_of(rate.permits().into()) {
        return Duration::ZERO;
    }
    Duration::from_nanos(length).min(rate.refill_time(1) / 2)
}

impl<K: ?Sized, C, S> LimitReq<K, C, S> {
    /// Reads `clock` instead of the system's.
    pub fn with_clock<D: Clock>(self, clock: D) -> LimitReq<K, D, S> {
        LimitReq { buckets: self.buckets.with_clock(clock), max_wait: self.max_wait }
    }

    /// See [`Keyed::with_hasher`].
    pub fn with_hasher<H: BuildHasher>(self, hasher: H) -> LimitReq<K, C, H> {
        LimitReq { buckets: self.buckets.with_hasher(hasher), max_wait: self.max_wait }
    }

    /// See [`Keyed::with_seed`].
    pub fn with_seed(self, seed: u64) -> LimitReq<K, C> {
        self.with_hasher(KeyHasher::seeded(seed))
    }

    /// See [`Keyed::with_overflow`].
    #[must_use]
    pub fn with_overflow(self, quota: Quota) -> Self {
        Self { buckets: self.buckets.with_overflow(quota), ..self }
    }

    /// See [`Keyed::evicting`]. nginx does the same when a zone is full.
    #[must_use]
    pub fn evicting(self) -> Self {
        Self { buckets: self.buckets.evicting(), ..self }
    }

    /// The zone's rate, with the requests that go without a delay as its burst.
    pub fn quota(&self) -> Quota {
        self.buckets.quota()
    }

    /// The number of keys that the zone was sized for.
    pub fn capacity(&self) -> usize {
        self.buckets.capacity()
    }
}

impl<K: ?Sized, C: Clock, S: BuildHasher> LimitReq<K, C, S> {
    /// Reads this limiter's clock.
    pub fn now(&self) -> Timestamp {
        self.buckets.now()
    }

    /// See [`Keyed::occupancy`].
    pub fn occupancy(&self) -> usize {
        self.buckets.occupancy()
    }

    /// [`occupancy`](LimitReq::occupancy) at `now`.
    pub fn occupancy_at(&self, now: Timestamp) -> usize {
        self.buckets.occupancy_at(now)
    }

    /// Counts one request for `key`. A rejected one counts for nothing.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Delay, LimitReq, ManualClock, Quota, Verdict};
    ///
    /// let zone = LimitReq::<str>::new(Quota::per_second(10), 1, Delay::After(0), 100);
    /// let zone = zone.with_clock(ManualClock::new());
    /// assert_eq!(zone.decide("ada"), Verdict::Go);
    /// assert_eq!(zone.decide("ada"), Verdict::Delay(Duration::from_millis(100)));
    /// assert_eq!(zone.decide("bob"), Verdict::Go);
    /// ```
    pub fn decide<Q: Hash + ?Sized>(&self, key: &Q) -> Verdict
    where
        K: Borrow<Q>,
    {
        self.verdict(self.buckets.reserve(key, 1, self.max_wait).map(|booking| booking.delay()))
    }

    /// [`decide`](LimitReq::decide) at `now`.
    pub fn decide_at<Q: Hash + ?Sized>(&self, key: &Q, now: Timestamp) -> Verdict
    where
        K: Borrow<Q>,
    {
        let booked = self.buckets.reserve_at(key, 1, self.max_wait, now);
        self.verdict(booked.map(|booking| booking.delay()))
    }

    /// One key's bucket, to read its usage or to reset it.
    ///
    /// Its limit is the requests that go without a delay. Delayed ones count as used above that.
    pub fn key<'a, Q: Hash + ?Sized>(
        &'a self,
        key: &Q,
    ) -> impl Control + Copy + fmt::Debug + use<'a, K, C, S, Q>
    where
        K: Borrow<Q>,
    {
        self.buckets.key(key)
    }

    /// [`decide`](LimitReq::decide), in a zone that evicts for this call if `may_evict`.
    #[cfg(feature = "tower")]
    pub(crate) fn decide_evicting_if(&self, key: &K, may_evict: bool) -> Verdict
    where
        K: Hash,
    {
        let front = self.buckets.front(key).evicting_if(may_evict);
        let moment = crate::limit::Moment::read(&front);
        let booked = front.reserve(crate::rule::Ask::prepaid(1, self.max_wait), moment);
        self.verdict(booked.map(|receipt| receipt.due.saturating_duration_since(moment.time())))
    }

    fn verdict(&self, delay: Result<Duration, Denied>) -> Verdict {
        match delay {
            Ok(Duration::ZERO) => Verdict::Go,
            Ok(delay) => Verdict::Delay(delay),
            Err(denied) if denied.reason() == Reason::Exhausted => {
                let wait = denied.retry_after().map(|wait| wait.saturating_sub(self.max_wait));
                Verdict::Reject(Denied::new(Reason::Exhausted, wait))
            }
            Err(denied) => Verdict::Reject(denied),
        }
    }
}

impl<K: ?Sized, C, S> fmt::Debug for LimitReq<K, C, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitReq")
            .field("buckets", &self.buckets)
            .field("max_wait", &self.max_wait)
            .finish()
    }
}
