//! What every limiter can do, and the ways to combine them.

mod all;
#[cfg(feature = "std")]
mod blocking;
mod control;
mod forward;
mod headroom;
#[cfg(feature = "std")]
mod parts;
mod per_call;
pub mod plumbing;
#[cfg(feature = "alloc")]
mod schedule;
mod settle;

#[cfg(feature = "std")]
use core::time::Duration;

pub use all::{try_acquire_all, try_acquire_all_at};
#[cfg(feature = "std")]
pub(crate) use blocking::{park, park_after_refusal};
pub use control::Control;
pub(crate) use forward::{calls_by_plumbing, forward, forward_trait, use_clock, use_clock_of};
pub use headroom::{AdjustableHeadroom, Headroom};
#[cfg(feature = "std")]
pub(crate) use parts::Parts;
pub use per_call::PerCall;
pub(crate) use plumbing::{Call, Moment, Patience, Receipt};
#[cfg(feature = "alloc")]
pub(crate) use schedule::Schedule;
pub use settle::{Feedback, Settle};

use crate::denied::Denied;
use crate::time::{Clock, SystemReading, Timestamp};

/// Something that grants permits. Import this trait to call any limiter.
///
/// Each call that reads the clock has an `_at` twin that takes the time instead. Asking for zero
/// permits succeeds and changes nothing, unless a [`PerCall`] counts the call or the key is banned.
/// Only the `blocking` calls ever wait.
///
/// A grant orders no other memory: a limiter is not a lock.
///
/// # Several limits
/// References, `Box`es and `Arc`s of limits are limits. So are tuples, arrays, slices and `Vec`s of
/// them, which grant from every member or from none. Each member judges by its own clock, unless
/// the caller gives the time. If a race is lost halfway, the group gives back what it safely can,
/// and the rest is forfeited.
///
/// A limit that is in a group twice pays twice, but is checked as if it paid once: a take can be
/// refused after a check or a `retry_after` said that it would pass. List it once, with its whole
/// cost, in [`try_acquire_all`].
///
/// ```
/// use penstock::{Limit, Quota, Timestamp, TokenBucket};
///
/// let both = (TokenBucket::new(Quota::per_minute(2)), TokenBucket::new(Quota::per_second(1)));
/// assert!(both.try_acquire_at(1, Timestamp::ZERO).is_ok());
/// assert_eq!(both.try_acquire_at(1, Timestamp::ZERO).unwrap_err().member(), Some(1));
/// ```
///
/// # Implementing
/// Four methods are required, and a limit that has them can join groups, pace queues and be waited
/// for. It keeps no line of waiters, and a group that loses a race cannot give its permits back.
///
/// ```
/// use penstock::{Denied, Limit, Quota, Timestamp, TokenBucket};
///
/// /// Each permit costs two.
/// struct Doubled(TokenBucket);
///
/// impl Limit for Doubled {
///     fn now(&self) -> Timestamp {
///         self.0.now()
///     }
///     fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
///         self.0.try_acquire_at(n.saturating_mul(2), now)
///     }
///     fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
///         self.0.check_at(n.saturating_mul(2), now)
///     }
///     fn available_at(&self, now: Timestamp) -> u64 {
///         self.0.available_at(now) / 2
///     }
/// }
///
/// assert_eq!(Doubled(TokenBucket::new(Quota::per_hour(10))).acquire_up_to(99), 5);
/// ```
#[diagnostic::on_unimplemented(
    note = "a keyed limiter is a limit through `.key(&key)`, and `Fair` through `.get_ref()`"
)]
pub trait Limit {
    /// Reads this limit's clock.
    fn now(&self) -> Timestamp;

    /// Takes `n` permits at `now`, or none.
    ///
    /// # Errors
    /// If they are not all there.
    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied>;

    /// Tells what [`try_acquire_at`](Limit::try_acquire_at) would answer, and takes nothing.
    ///
    /// # Errors
    /// If the permits are not all there.
    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied>;

    /// The most permits that one call could take at `now`.
    #[must_use]
    fn available_at(&self, now: Timestamp) -> u64;

    /// Takes as many permits as there are at `now`, up to `n`, and tells how many.
    #[must_use]
    fn acquire_up_to_at(&self, n: u64, now: Timestamp) -> u64 {
        take_up_to(self, n, now.into())
    }

    /// Takes `n` permits, or none.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Limit, ManualClock, Quota, TokenBucket};
    ///
    /// let limit = TokenBucket::new(Quota::per_second(10)).with_clock(ManualClock::new());
    /// assert!(limit.try_acquire(10).is_ok());
    /// let denied = limit.try_acquire(1).unwrap_err();
    /// assert_eq!(denied.retry_after(), Some(Duration::from_millis(100)));
    /// ```
    ///
    /// # Errors
    /// If they are not all there.
    #[inline]
    fn try_acquire(&self, n: u64) -> Result<(), Denied> {
        self.try_acquire_at(n, self.now())
    }

    /// Tells what [`try_acquire`](Limit::try_acquire) would answer, and takes nothing.
    ///
    /// ```
    /// use penstock::{Limit, ManualClock, Quota, TokenBucket};
    ///
    /// let limit = TokenBucket::new(Quota::per_second(10)).with_clock(ManualClock::new());
    /// assert!(limit.check(10).is_ok());
    /// assert_eq!(limit.available(), 10);
    /// ```
    ///
    /// # Errors
    /// If the permits are not all there.
    #[inline]
    fn check(&self, n: u64) -> Result<(), Denied> {
        self.check_at(n, self.now())
    }

    /// The most permits that one call could take.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Limit, ManualClock, Quota, TokenBucket};
    ///
    /// let clock = ManualClock::new();
    /// let limit = TokenBucket::new(Quota::per_second(10)).with_clock(clock.clone());
    /// assert!(limit.try_acquire(10).is_ok());
    /// clock.advance(Duration::from_millis(300));
    /// assert_eq!(limit.available(), 3);
    /// ```
    #[inline]
    #[must_use]
    fn available(&self) -> u64 {
        self.available_at(self.now())
    }

    /// Takes as many permits as there are, up to `n`, and tells how many.
    ///
    /// ```
    /// use penstock::{Limit, ManualClock, Quota, TokenBucket};
    ///
    /// let limit = TokenBucket::new(Quota::per_second(10)).with_clock(ManualClock::new());
    /// assert_eq!([7, 7, 7].map(|n| limit.acquire_up_to(n)), [7, 3, 0]);
    /// ```
    #[inline]
    #[must_use]
    fn acquire_up_to(&self, n: u64) -> u64 {
        self.acquire_up_to_at(n, self.now())
    }

    /// Blocks the thread until it has `n` permits. It never returns early.
    ///
    /// Threads that wait on one [`TokenBucket`](crate::TokenBucket), key of a
    /// [`Keyed`](crate::Keyed) or [`WarmUp`](crate::WarmUp) go in arrival order. On other limits they
    /// race when they wake. To wake on time, give the limit a [`PreciseClock`](crate::PreciseClock).
    ///
    /// A refund, a reset or a raised quota wakes nobody. A thread that has its place in such a line
    /// keeps the time that it was given, unless the limit is paused then, and any other looks again
    /// within 50 ms. Opening a [`Gate`](crate::Gate) or ending a pause wakes them at once.
    ///
    /// ```
    /// use penstock::{Limit, ManualClock, Quota, TokenBucket};
    ///
    /// let clock = ManualClock::auto_advancing();
    /// let limit = TokenBucket::new(Quota::per_second(10)).with_clock(clock);
    /// limit.acquire_blocking(10)?;
    /// limit.acquire_blocking(5)?;
    /// assert_eq!(limit.now().as_nanos(), 500_000_000);
    /// # Ok::<(), penstock::Denied>(())
    /// ```
    ///
    /// # Errors
    /// If waiting cannot help, as for a request above the burst.
    #[cfg(feature = "std")]
    fn acquire_blocking(&self, n: u64) -> Result<(), Denied> {
        self.acquire_blocking_timeout(n, Duration::MAX)
    }

    /// [`acquire_blocking`](Limit::acquire_blocking), for at most `timeout`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Limit, ManualClock, Quota, Timestamp, TokenBucket};
    ///
    /// let clock = ManualClock::auto_advancing();
    /// let limit = TokenBucket::new(Quota::per_minute(1)).with_clock(clock);
    /// assert!(limit.try_acquire(1).is_ok());
    /// assert!(limit.acquire_blocking_timeout(1, Duration::from_secs(5)).is_err());
    /// assert_eq!(limit.now(), Timestamp::ZERO, "it did not wait");
    /// ```
    ///
    /// # Errors
    /// As soon as it is known that the permits will not come in time. Nothing is taken.
    #[cfg(feature = "std")]
    fn acquire_blocking_timeout(&self, n: u64, timeout: Duration) -> Result<(), Denied> {
        blocking::acquire(self, n, timeout)
    }

    /// [`acquire_blocking`](Limit::acquire_blocking) for any `n`: what is more than the limit grants
    /// at once is taken in parts, as it comes.
    ///
    /// Others may go between the parts, and a [`PerCall`] counts each part as a call. The bound holds
    /// for the taking: work that is all done at the end is a burst of `n`.
    ///
    /// ```
    /// use penstock::{Limit, ManualClock, Quota, TokenBucket};
    ///
    /// let bytes = TokenBucket::new(Quota::per_second(1_000)).with_clock(ManualClock::auto_advancing());
    /// bytes.acquire_in_parts_blocking(16_384)?;
    /// assert_eq!(bytes.now().as_nanos(), 15_384_000_000);
    /// # Ok::<(), penstock::Denied>(())
    /// ```
    ///
    /// # Errors
    /// If waiting cannot help even for one permit. The parts taken before stay spent.
    #[cfg(feature = "std")]
    fn acquire_in_parts_blocking(&self, n: u64) -> Result<(), Denied> {
        let mut parts = Parts::new(n);
        while let Some(part) = parts.next(self, Moment::read(self)) {
            self.acquire_blocking(part).or_else(|denied| parts.put_back(part, denied))?;
        }
        Ok(())
    }

    /// The clock that blocking waits sleep on. By default they sleep in real time.
    ///
    /// A limit of your own needs this only if its clock does not follow real time, as a
    /// [`ManualClock`](crate::ManualClock) does not. A wrapper returns its inner limit's.
    fn waits_on(&self) -> Option<&dyn Clock> {
        None
    }

    // The rest is plumbing: see that module. The defaults are right for any limit.

    /// [`now`](Limit::now), from a reading of the system's clock that a group shares.
    #[doc(hidden)]
    #[inline]
    fn plumb_now(&self, _system: &mut SystemReading) -> Timestamp {
        self.now()
    }

    /// The default checks and then takes, so a race can eat into what the call keeps back.
    #[doc(hidden)]
    #[inline]
    fn plumb_take(&self, call: Call) -> Result<Receipt, Denied> {
        if call.keep > 0 {
            self.plumb_check(call)?;
        }
        self.try_acquire_at(call.n, call.time()).map(|()| Receipt::default())
    }

    #[doc(hidden)]
    #[inline]
    fn plumb_check(&self, call: Call) -> Result<(), Denied> {
        self.check_at(call.need(), call.time())
    }

    #[doc(hidden)]
    #[inline]
    fn plumb_available(&self, moment: Moment) -> u64 {
        self.available_at(moment.time())
    }

    /// Gives back permits that were not used. It declines, with `false`, unless that is sure to be
    /// safe: as a rule, once anyone else has taken a permit.
    #[doc(hidden)]
    fn plumb_undo(&self, _receipt: Receipt) -> bool {
        false
    }

    /// Whether even a call for zero permits takes one, as under a [`PerCall`].
    #[doc(hidden)]
    #[inline]
    fn plumb_counts_calls(&self) -> bool {
        false
    }

    /// Whether a call goes before it is paid for, so that one large call passes where its parts
    /// would not.
    #[doc(hidden)]
    #[inline]
    fn plumb_grants_on_credit(&self) -> bool {
        false
    }
}

/// Takes as many permits as there are, up to `n`, and tells how many.
pub(crate) fn take_up_to(limit: &(impl Limit + ?Sized), n: u64, moment: Moment) -> u64 {
    let mut want = n.min(limit.plumb_available(moment));
    while want > 0 && limit.plumb_take(Call::new(want, moment)).is_err() {
        let left = limit.plumb_available(moment);
        // Halving ends the loop even where a group counts one limit twice.
        want = if left < want { left } else { want / 2 };
    }
    want
}
