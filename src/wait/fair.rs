use core::fmt;

use tokio::sync::Semaphore;

use super::attempt::{Attempt, attempt, doze};
use crate::config_error::{ConfigError, or_panic};
use crate::denied::{Denied, Reason};
use crate::limit::Limit;
use crate::sync::Turnstile;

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
/// tokio's timer ticks once a millisecond. To keep its full rate, a bucket needs a burst of several
/// milliseconds' worth of permits.
pub struct Fair<L> {
    limit: L,
    line: Turnstile,
    /// One for each caller that may still join the line. It is only ever tried.
    places: Semaphore,
    max_waiters: usize,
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
        let max_waiters = max_waiters.min(Semaphore::MAX_PERMITS);
        ConfigError::check_size("number of waiters", max_waiters, Semaphore::MAX_PERMITS)?;
        let places = Semaphore::new(max_waiters);
        Ok(Self { limit, line: Turnstile::default(), places, max_waiters })
    }

    /// Waits for `n` permits, behind every call that was polled earlier. It never returns early.
    ///
    /// The future is `Send` if the limit is `Sync`.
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
    /// If it must sleep outside a tokio runtime with timers.
    pub async fn acquire(&self, n: u64) -> Result<(), Denied> {
        if self.may_skip_the_line(n)
            && let Attempt::Decided(verdict) = attempt(&self.limit, n)
        {
            return verdict;
        }
        let Ok(_place) = self.places.try_acquire() else {
            return Err(Denied::new(Reason::TooManyWaiters, None));
        };
        let _turn = self.line.turn().await;
        loop {
            match attempt(&self.limit, n) {
                Attempt::Decided(verdict) => return verdict,
                Attempt::RetryAfter(wait) => doze(wait).await,
            }
        }
    }

    /// Whether an answer now would take nothing from anyone who waits.
    #[inline]
    fn may_skip_the_line(&self, n: u64) -> bool {
        self.waiters() == 0
            || n == 0
            || self.limit.check(n).is_err_and(|denied| denied.retry_after().is_none())
    }
}

impl<L> Fair<L> {
    /// How many callers are in line.
    #[inline]
    pub fn waiters(&self) -> usize {
        self.max_waiters - self.places.available_permits()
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
