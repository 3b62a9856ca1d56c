//! What every limiter can do, and the ways to combine them.

mod all;
mod control;
mod forward;
mod headroom;
#[cfg(feature = "std")]
mod parts;
mod per_call;
mod receipt;
#[cfg(feature = "alloc")]
mod schedule;
mod settle;
mod waited;

use core::time::Duration;

pub use all::{try_acquire_all, try_acquire_all_at};
pub use control::Control;
pub(crate) use forward::use_clock;
pub use headroom::{AdjustableHeadroom, Headroom};
#[cfg(feature = "std")]
pub(crate) use parts::Parts;
pub use per_call::PerCall;
pub use receipt::Receipt;
#[cfg(feature = "alloc")]
pub(crate) use schedule::Schedule;
pub use settle::{Feedback, Settle};
pub use waited::Waited;

use crate::denied::Denied;
#[cfg(feature = "std")]
use crate::sync::{Openings, this_thread};
use crate::time::Timestamp;

/// Something that grants permits. Import this trait to call any limiter.
///
/// Each call that reads the clock has an `_at` twin that takes the time instead. Asking for zero
/// permits succeeds and changes nothing, except where a [`PerCall`] counts the call. Only the
/// `blocking` calls ever wait.
///
/// A grant orders no other memory: a limiter is not a lock.
///
/// # Several limits
/// References, `Box`es and `Arc`s of limits are limits. So are tuples, arrays, slices and `Vec`s of
/// them, which grant from every member or from none, and read the first member's clock once. If a
/// race is lost halfway, what cannot be [undone](Limit::undo) is forfeited.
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
/// Four methods are required. The last six are called by groups, queues and waits rather than by
/// you, and a wrapper should forward them: [`take_at`](Limit::take_at),
/// [`take_waited_at`](Limit::take_waited_at), [`counts_calls`](Limit::counts_calls),
/// [`undo`](Limit::undo), [`book_at`](Limit::book_at) and `park_on_clock`. One that does not is
/// still a right limit, but loses what each of them adds.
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
        let mut want = n.min(self.available_at(now));
        while want > 0 && self.try_acquire_at(want, now).is_err() {
            let left = self.available_at(now);
            // Halving ends the loop even where a group counts one limit twice.
            want = if left < want { left } else { want / 2 };
        }
        want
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
    /// keeps the time that it was given, and any other looks again within 50 ms. Opening a
    /// [`Gate`](crate::Gate) wakes them at once.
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
        let mut now = self.now();
        let deadline = now + timeout;
        let due = loop {
            let (time_left, openings) =
                (deadline.saturating_duration_since(now), Openings::so_far());
            let denied = match self.book_at(n, time_left, now) {
                Ok(due) => break due,
                Err(denied) => denied,
            };
            let wait = denied.retry_within(time_left).ok_or(denied)?;
            park_after_refusal(self, denied, openings, now + wait);
            now = self.now();
        };
        while now < due {
            self.park_on_clock(due);
            now = self.now();
        }
        Ok(())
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
        while let Some(part) = parts.next(self, self.now()) {
            self.acquire_blocking(part).or_else(|denied| parts.put_back(part, denied))?;
        }
        Ok(())
    }

    /// For groups and [`Headroom`]: takes `n` permits if `keep` more are left after them.
    ///
    /// The default checks and then takes, so a race can eat into `keep`; and it cannot be undone.
    ///
    /// # Errors
    /// If fewer than `n + keep` permits are there.
    fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        if keep > 0 {
            self.check_at(with_kept(n, keep), now)?;
        }
        self.try_acquire_at(n, now).map(|()| Receipt::default())
    }

    /// For queues and async waits: a take by a caller that will ask again if it is refused.
    ///
    /// The default is a plain [`try_acquire_at`](Limit::try_acquire_at), or in a group
    /// [`take_at`](Limit::take_at). A [`WarmUp`](crate::WarmUp) learns from `waited` how late the
    /// caller's timer was, and does not count that time as idle.
    ///
    /// # Errors
    /// If the permits are not all there.
    #[inline(always)]
    fn take_waited_at(&self, n: u64, waited: Waited, now: Timestamp) -> Result<Receipt, Denied> {
        match waited.keep {
            None => self.try_acquire_at(n, now).map(|()| Receipt::default()),
            Some(keep) => self.take_at(n, keep, now),
        }
    }

    /// For waits: whether even a call for zero permits takes one, as under a [`PerCall`]. Such a call
    /// must wait its turn.
    #[inline]
    fn counts_calls(&self) -> bool {
        false
    }

    /// For groups: gives back unused permits that this limit's [`take_at`](Limit::take_at) took.
    ///
    /// It declines, with `false`, unless that is sure to be safe: as a rule, once anyone else has
    /// taken a permit.
    fn undo(&self, _receipt: Receipt) -> bool {
        false
    }

    /// For waits: takes `n` permits that are due within `max_wait`, and tells when they are due.
    ///
    /// The default keeps no line of waiters, and takes only permits that are there now.
    ///
    /// # Errors
    /// If nothing was booked.
    fn book_at(&self, n: u64, _max_wait: Duration, now: Timestamp) -> Result<Timestamp, Denied> {
        self.try_acquire_at(n, now).map(|()| now)
    }

    /// For waits: [`Clock::park_until`](crate::Clock::park_until) on this limit's clock.
    #[cfg(feature = "std")]
    fn park_on_clock(&self, deadline: Timestamp) {
        crate::time::park_for(deadline.saturating_duration_since(self.now()));
    }
}

/// Parks until about `wake_at`, or until a gate opens. `openings` is from before the refused call.
#[cfg(feature = "std")]
pub(crate) fn park_after_refusal(
    limit: &(impl Limit + ?Sized),
    denied: Denied,
    openings: Openings,
    wake_at: Timestamp,
) {
    if !denied.may_be_a_gates() {
        limit.park_on_clock(wake_at);
    } else if let Some(_listener) = openings.listen(&this_thread()) {
        limit.park_on_clock(wake_at);
    }
}

/// The permits that must be there for `n` to be taken with `keep` left. Zero always succeeds.
#[inline]
fn with_kept(n: u64, keep: u64) -> u64 {
    if n == 0 { 0 } else { n.saturating_add(keep) }
}
