use core::fmt;
use core::time::Duration;

use super::nap::{Nap, nap, unless};
use crate::config_error::{ConfigError, or_panic};
use crate::denied::{Denied, Reason};
use crate::limit::{Call, Limit, Manner, Moment, NO_DEADLINE, Parts, Step, Waiter};
use crate::sync::{AtomicU64, AtomicUsize, Ordering, TaskLine, Ticket};
use crate::time::Timestamp;

/// Async waiting on any [`Limit`]: first come, first served, with a bound on waiters.
///
/// Only the first in line sleeps on a timer and takes permits. So a large request is not starved by
/// small ones, and a permit wakes one task. While nobody waits, a call takes no lock.
///
/// ```
/// use penstock::{Fair, Quota, TokenBucket};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), penstock::Denied> {
/// let uploads = Fair::new(TokenBucket::new(Quota::per_second(1_000).with_burst(10)), 64);
/// uploads.acquire(10).await?;
/// uploads.acquire(5).await?; // about 5 ms later
/// # Ok(()) }
/// ```
///
/// It runs on any executor. A timer that is up to 2 ms late costs no rate: see
/// [`with_catch_up`](Fair::with_catch_up).
pub struct Fair<L> {
    limit: L,
    line: TaskLine,
    /// It never waits. Each caller's waiter has its settings.
    pattern: Waiter,
    /// The waiters' `due`, which each hands on to the next.
    /// Relaxed, and written without a CAS: the bound holds whatever its value.
    due: AtomicU64,
    /// The permits that the first in line waits for, or zero. Relaxed: it publishes nothing.
    first_needs: AtomicU64,
    /// How many callers are in line. Relaxed: it publishes nothing, and `line` has its own lock.
    waiters: AtomicUsize,
    max_waiters: usize,
}

/// Being first in line. Dropping it lets the next caller ask.
struct Turn<'a> {
    first_needs: &'a AtomicU64,
    _ticket: Ticket<'a>,
    _place: Place<'a>,
}

/// Being counted among those in line.
struct Place<'a>(&'a AtomicUsize);

/// A caller's waiter. Dropping it withdraws its claim on the limit.
struct Caller<'a, L: Limit> {
    fair: &'a Fair<L>,
    waiter: Waiter,
}

impl<L: Limit> Fair<L> {
    /// Lets up to `max_waiters` callers wait for `limit`. `usize::MAX` means any number.
    ///
    /// # Panics
    /// If `max_waiters` is zero.
    #[track_caller]
    pub fn new(limit: L, max_waiters: usize) -> Self {
        or_panic(Self::try_new(limit, max_waiters))
    }

    /// [`Fair::new`] for sizes from configuration.
    ///
    /// # Errors
    /// If `max_waiters` is zero.
    pub fn try_new(limit: L, max_waiters: usize) -> Result<Self, ConfigError> {
        ConfigError::check_size("number of waiters", max_waiters, usize::MAX)?;
        Ok(Self {
            limit,
            line: TaskLine::default(),
            pattern: Waiter::new(Manner::ChecksFirst),
            due: AtomicU64::new(NO_DEADLINE.as_nanos()),
            first_needs: AtomicU64::new(0),
            waiters: AtomicUsize::new(0),
            max_waiters,
        })
    }

    /// Makes up for a timer that is late by up to `max`, so that the full rate is reached at any burst.
    ///
    /// A grant is stamped with the time at which it was due, and later ones follow that schedule
    /// until it is level with the clock. A caller that is more than `max` behind starts afresh, so a
    /// long idleness saves up nothing. Choose `max` above the longest stall to make up for: 20 ms
    /// suits a machine that is not overloaded.
    ///
    /// Without this call, `max` is 2 ms, but not for a [`VenueLimit`](crate::VenueLimit) or a limit of
    /// your own. A `max` that you set holds for those too, and zero turns catching up off.
    ///
    /// **The bound.** No grant comes before it is due. The limit holds exactly on the stamps, and a
    /// span t on the clock holds at most what the limit allows in t + `max`: B + r·(t + `max`) for
    /// a bucket. Where somebody else counts, add `max` to your margin.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use penstock::{Fair, Quota, TokenBucket};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), penstock::Denied> {
    /// let even = TokenBucket::new(Quota::per_second(50_000).with_burst(1));
    /// let packets = Fair::new(even, 8).with_catch_up(Duration::from_millis(20));
    /// let start = Instant::now();
    /// for _ in 0..600 {
    ///     packets.acquire(1).await?; // some 50 for each tick of the timer, rather than one
    /// }
    /// assert!(start.elapsed() > Duration::from_millis(11));
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn with_catch_up(self, max: Duration) -> Self {
        Self { pattern: self.pattern.with_catch_up(max), ..self }
    }

    /// Takes `n` permits if they are there and nobody is in line. It needs no runtime.
    ///
    /// ```
    /// use penstock::{Fair, ManualClock, Quota, TokenBucket};
    ///
    /// let limit = TokenBucket::new(Quota::per_second(10)).with_clock(ManualClock::new());
    /// let uploads = Fair::new(limit, 8);
    /// assert!(uploads.try_acquire(10).is_ok());
    /// assert!(uploads.try_acquire(1).is_err());
    /// ```
    ///
    /// # Errors
    /// If the limit refuses, or others wait. Then the time to retry is the least that it can be: the
    /// line may take longer.
    pub fn try_acquire(&self, n: u64) -> Result<(), Denied> {
        self.take_if_first(n, self.now())
    }

    /// [`try_acquire`](Fair::try_acquire) at `now`.
    ///
    /// # Errors
    /// If the limit refuses, or others wait.
    pub fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.take_if_first(n, now.into())
    }

    #[inline]
    fn now(&self) -> Moment {
        Moment::read(&self.limit)
    }

    fn check(&self, n: u64, now: Moment) -> Result<(), Denied> {
        self.limit.plumb_check(Call::new(n, now))
    }

    fn take_if_first(&self, n: u64, now: Moment) -> Result<(), Denied> {
        if self.may_skip_the_line(n, now) {
            return self.limit.plumb_take(Call::new(n, now)).map(drop);
        }
        Err(self.refusal_in_line(n, now))
    }

    /// Waits for `n` permits, behind every call that was polled earlier. It never returns early.
    ///
    /// The future is `Send` if the limit is `Sync`.
    ///
    /// ```
    /// use penstock::{Fair, ManualClock, Quota, TokenBucket};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), penstock::Denied> {
    /// let limit = TokenBucket::new(Quota::per_second(10)).with_clock(ManualClock::new());
    /// let uploads = Fair::new(limit, 8);
    /// uploads.acquire(10).await?;
    /// assert!(uploads.acquire(11).await.is_err(), "more than the burst");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// At once, if the line is full ([`Reason::TooManyWaiters`]). And as soon as the limit refuses
    /// with no time to retry, which for a request above the burst is also at once.
    ///
    /// # Cancel safety
    /// Permits are taken in the poll that returns them. A dropped future has taken none, and loses
    /// only its place in line. One that is kept but no longer polled holds up those behind it.
    ///
    /// # Panics
    /// If it must sleep in a tokio runtime that has no timers.
    pub async fn acquire(&self, n: u64) -> Result<(), Denied> {
        self.acquire_timeout(n, Duration::MAX).await
    }

    /// [`acquire`](Fair::acquire), for at most `timeout` on the limit's clock.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Fair, Quota, TokenBucket};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), penstock::Denied> {
    /// let reports = Fair::new(TokenBucket::new(Quota::per_minute(1)), 8);
    /// reports.acquire(1).await?;
    /// let denied = reports.acquire_timeout(1, Duration::from_secs(5)).await.unwrap_err(); // at once
    /// assert!(denied.retry_after() > Some(Duration::from_secs(5)));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As [`acquire`](Fair::acquire); and as soon as it is known that the permits will not come in
    /// time, because the limit says so of this request or of the first in line. A caller behind
    /// others asks on arrival, and then every 50 ms. Nothing is taken.
    pub async fn acquire_timeout(&self, n: u64, timeout: Duration) -> Result<(), Denied> {
        let now = self.now();
        let deadline = now.time() + timeout;
        if self.may_skip_the_line(n, now)
            && let Step::Done(verdict) = self.caller().step(n, now, deadline)
        {
            return verdict;
        }
        let turn = self.wait_for_turn(n, deadline).await?;
        self.caller().wait_for_permits(&turn, n, deadline).await
    }

    /// [`acquire`](Fair::acquire) for any `n`: what is more than the limit grants at once is taken
    /// in parts, as it comes. The caller stays first in line until it has all.
    ///
    /// A [`PerCall`](crate::PerCall) counts each part as a call. The bound holds for the taking: work
    /// that is all done at the end is a burst of `n`.
    ///
    /// # Errors
    /// If the line is full, or waiting cannot help even for one permit.
    ///
    /// # Cancel safety
    /// The parts taken before an error or a drop stay spent.
    pub async fn acquire_in_parts(&self, n: u64) -> Result<(), Denied> {
        let now = self.now();
        let is_too_large = |denied: Denied| denied.reason() == Reason::TooLarge;
        if !self.check(n, now).is_err_and(is_too_large) && self.may_skip_the_line(n, now) {
            match self.caller().step(n, now, NO_DEADLINE) {
                Step::Done(verdict) if !verdict.is_err_and(is_too_large) => return verdict,
                _ => {}
            }
        }
        let turn = self.wait_for_turn(1, NO_DEADLINE).await?;
        let (mut parts, mut caller) = (Parts::new(n), self.caller());
        while let Some(part) = parts.next(&mut caller.waiter, &self.limit, self.now()) {
            let verdict = caller.wait_for_permits(&turn, part, NO_DEADLINE).await;
            verdict.or_else(|denied| parts.put_back(part, denied))?;
        }
        Ok(())
    }

    async fn wait_for_turn(&self, n: u64, deadline: Timestamp) -> Result<Turn<'_>, Denied> {
        let one_more = |waiters| (waiters < self.max_waiters).then(|| waiters + 1);
        let joined = self.waiters.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more);
        joined.or(Err(Denied::new(Reason::TooManyWaiters, None)))?;
        let place = Place(&self.waiters);
        let ticket = self.line.join();
        if deadline == NO_DEADLINE {
            ticket.until_first().await;
        } else {
            unless(self.out_of_time(n, deadline), ticket.until_first()).await?;
        }
        Ok(Turn { first_needs: &self.first_needs, _ticket: ticket, _place: place })
    }

    /// Ends once a caller that is behind others cannot have its permits by `deadline`.
    async fn out_of_time(&self, n: u64, deadline: Timestamp) -> Denied {
        loop {
            let now = self.now();
            let denied = self.refusal_in_line(n, now);
            let time_left = deadline.saturating_duration_since(now.time());
            if denied.retry_within(time_left).is_none() {
                return denied;
            }
            nap(time_left).await;
        }
    }

    #[inline]
    fn caller(&self) -> Caller<'_, L> {
        let due = Timestamp::from_nanos(self.due.load(Ordering::Relaxed));
        Caller { fair: self, waiter: self.pattern.successor(due) }
    }

    /// Whether an answer now would take nothing from anyone who waits.
    #[inline]
    fn may_skip_the_line(&self, n: u64, now: Moment) -> bool {
        self.waiters() == 0
            || (n == 0 && !self.limit.plumb_counts_calls())
            || self.check(n, now).is_err_and(|denied| denied.retry_after().is_none())
    }

    /// The least wait for a caller behind others: its own, or that of the first in line.
    fn refusal_in_line(&self, n: u64, now: Moment) -> Denied {
        // The limit is asked afresh: a gate may have opened or a quota risen since the first asked.
        let first_needs = self.first_needs.load(Ordering::Relaxed);
        let line = (first_needs > n)
            .then(|| self.check(first_needs, now))
            .and_then(Result::err)
            .filter(|first| first.retry_after().is_some())
            .unwrap_or(Denied::new(Reason::Exhausted, Some(Duration::ZERO)));
        self.check(n, now).err().map_or(line, |own| own.or_longer(line))
    }
}

impl<L: Limit> Caller<'_, L> {
    async fn wait_for_permits(
        &mut self,
        turn: &Turn<'_>,
        n: u64,
        deadline: Timestamp,
    ) -> Result<(), Denied> {
        loop {
            let sleep = match self.step(n, self.fair.now(), deadline) {
                Step::Done(verdict) => return verdict,
                Step::Sleep(sleep) => sleep,
            };
            turn.first_needs.store(n, Ordering::Relaxed);
            Nap::from(sleep).await;
        }
    }

    #[inline]
    fn step(&mut self, n: u64, now: Moment, deadline: Timestamp) -> Step {
        let before = self.waiter.due;
        let step = self.waiter.step(&self.fair.limit, n, now, deadline);
        if self.waiter.due != before {
            self.fair.due.store(self.waiter.due.as_nanos(), Ordering::Relaxed);
        }
        step
    }
}

impl<L: Limit> Drop for Caller<'_, L> {
    #[inline]
    fn drop(&mut self) {
        self.waiter.leave(&self.fair.limit);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.first_needs.store(0, Ordering::Relaxed);
    }
}

impl<L> Fair<L> {
    /// How many callers are in line.
    #[inline]
    pub fn waiters(&self) -> usize {
        self.waiters.load(Ordering::Relaxed)
    }

    /// The limit inside. Calls made straight on it do not wait their turn.
    pub const fn get_ref(&self) -> &L {
        &self.limit
    }
}

impl<L: fmt::Debug> fmt::Debug for Fair<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fair")
            .field("limit", &self.limit)
            .field("waiters", &self.waiters())
            .field("max_waiters", &self.max_waiters)
            .finish()
    }
}
