use core::borrow::Borrow;
use core::fmt;
use core::hash::{BuildHasher, Hash};
use core::marker::PhantomData;
use core::time::Duration;

use super::common::one_rule_calls;
use super::hasher::{KeyHasher, hash_key};
use super::home::{KeyHome, KeyRule, KeyTable};
use crate::config_error::{ConfigError, or_panic};
use crate::denied::{Denied, Reason};
use crate::limit::{Control, Moment};
use crate::limiter::{Front, twins};
use crate::rule::{Ask, Gcra, Quota};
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
    table: KeyTable,
    rule: Zone,
    hasher: S,
    clock: C,
    keys: PhantomData<fn(&K)>,
}

/// The requests that go without a delay are a bucket's burst, and the delayed ones book places in its line.
struct Zone {
    bucket: Gcra,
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
        let bucket = Gcra::new(rate.try_with_burst(undelayed + 1)?);
        let rounding = if undelayed == 0 { rounding_of_line(rate, burst) } else { Duration::ZERO };
        let rule = Zone { bucket, max_wait: rate.refill_time(burst - undelayed) + rounding };
        let (table, hasher) = (KeyTable::new(capacity, |keys| keys)?, KeyHasher::random());
        Ok(Self { table, rule, hasher, clock: SystemClock, keys: PhantomData })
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

one_rule_calls!(LimitReq, rule.bucket);

impl<K: ?Sized, C, S> LimitReq<K, C, S> {
    /// The zone's rate, with the requests that go without a delay as its burst.
    pub fn quota(&self) -> Quota {
        self.rule.bucket.quota()
    }
}

impl<K: ?Sized, C: Clock, S: BuildHasher> LimitReq<K, C, S> {
    twins! {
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
        pub fn decide / decide_at[Q: Hash + ?Sized](&self, key: &Q; now) -> Verdict, where [K: Borrow<Q>] {
            self.verdict(self.front(key).prefetched(), now())
        }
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
        self.front(key)
    }

    /// [`decide`](LimitReq::decide), in a zone that evicts for this call if `may_evict`.
    #[cfg(feature = "tower")]
    pub(crate) fn decide_evicting_if(
        &self,
        key: &(impl Hash + ?Sized),
        may_evict: bool,
    ) -> Verdict {
        self.verdict(self.front(key).evicting_if(may_evict).prefetched(), self.moment())
    }

    fn verdict(&self, key: Front<'_, KeyHome<'_, impl KeyRule>, C>, now: Moment) -> Verdict {
        let max_wait = self.rule.max_wait;
        match key.reserve(Ask::prepaid(1, max_wait), now).map(|receipt| receipt.due) {
            Ok(due) if due <= now.time() => Verdict::Go,
            Ok(due) => Verdict::Delay(due.saturating_duration_since(now.time())),
            Err(denied) if denied.reason() == Reason::Exhausted => {
                let wait = denied.retry_after().map(|wait| wait.saturating_sub(max_wait));
                Verdict::Reject(Denied::new(Reason::Exhausted, wait))
            }
            Err(denied) => Verdict::Reject(denied),
        }
    }
}
