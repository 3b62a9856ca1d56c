use core::convert::Infallible;
use core::fmt;
use core::time::Duration;

use super::pause::Pause;
use super::reservation::Undo;
use crate::config_error::ConfigError;
use crate::denied::Denied;
use crate::limit::{Feedback, Limit, Receipt, Settle, use_clock};
use crate::rule::{Counter, MAX_PERMITS, Tally, Usage, Window};
use crate::sync::{AtomicU64, AtomicU128, Ordering, const_fn, update_wide};
use crate::time::{Clock, SystemClock, Timestamp};

/// A counter that starts again each period. It needs no heap and can be a `static`.
///
/// No window holds more than the limit, and a call with a stale timestamp counts in the open one.
///
/// ```
/// use std::time::Duration;
/// use penstock::{FixedWindow, Limit, Timestamp, Window};
///
/// let calls = FixedWindow::new(Window::new(5, Duration::from_secs(2))?);
/// let now = Timestamp::ZERO + Duration::from_millis(500);
/// assert_eq!(calls.acquire_up_to_at(15, now), 5);
/// assert_eq!(calls.usage_at(now).reset_after(), Duration::from_secs(2));
/// # Ok::<(), penstock::ConfigError>(())
/// ```
///
/// When not to use it: twice the limit can pass around an edge. Where any span of one period must
/// keep the limit, use `SlidingWindow`.
pub struct FixedWindow<C = SystemClock> {
    counter: AtomicU128,
    /// Relaxed: it is read after the counter, so a caller's is as new as the last grant's was.
    limit: AtomicU64,
    period: u64,
    pause: Pause,
    clock: C,
}

impl FixedWindow {
    const_fn! {
        /// Each window opens at the first request after the last one closed.
        pub fn new(window: Window) -> Self {
            Self::starting(window, Counter::UNALIGNED)
        }
    }

    const_fn! {
        /// Windows whose edges are whole periods before and after `boundary`.
        pub fn aligned(window: Window, boundary: Timestamp) -> Self {
            Self::starting(window, Counter::aligned(boundary, window.period_nanos()))
        }
    }

    const_fn! {
        fn starting(window: Window, counter: Counter) -> Self {
            Self {
                counter: AtomicU128::new(counter.pack()),
                limit: AtomicU64::new(window.limit()),
                period: window.period_nanos(),
                pause: Pause::new(),
                clock: SystemClock,
            }
        }
    }

    const_fn! {
        /// Reads `clock` instead of the system's.
        pub fn with_clock<C: Clock>(self, clock: C) -> FixedWindow<C> {
            let Self { counter, limit, period, pause, .. } = self;
            FixedWindow { counter, limit, period, pause, clock }
        }
    }
}

impl<C: Clock> FixedWindow<C> {
    /// How much of the open window is used, and when it closes.
    pub fn usage(&self) -> Usage {
        self.usage_at(self.now())
    }

    /// [`usage`](FixedWindow::usage) at `now`.
    pub fn usage_at(&self, now: Timestamp) -> Usage {
        self.peek().usage(self.limit(), now, self.period)
    }

    /// Changes the limit. The count carries over.
    ///
    /// # Errors
    /// If `limit` is zero or above 10¹⁸.
    pub fn set_limit(&self, limit: u64) -> Result<(), ConfigError> {
        ConfigError::check_count("limit", limit, 1, MAX_PERMITS)?;
        self.limit.store(limit, Ordering::Relaxed);
        Ok(())
    }

    /// Moves the edges to whole periods from `boundary`, a time on this limit's clock at which the
    /// other side's window turns over. The open window keeps its count, and closes at the next edge.
    ///
    /// That edge may be sooner than the old one, and brings a whole new limit. So realign in the
    /// middle of a window, where a small correction cannot repeat an edge that has just passed.
    pub fn realign(&self, boundary: Timestamp) {
        self.realign_at(boundary, self.now());
    }

    /// [`realign`](FixedWindow::realign) at `now`, which should be no earlier than any grant.
    pub fn realign_at(&self, boundary: Timestamp, now: Timestamp) {
        self.change(|counter| counter.realign(boundary, now, self.period));
    }

    #[inline]
    fn limit(&self) -> u64 {
        self.limit.load(Ordering::Relaxed)
    }

    #[inline]
    fn peek(&self) -> Counter {
        // Relaxed: a peek decides nothing.
        Counter::unpack(self.counter.load(Ordering::Relaxed))
    }

    #[inline]
    fn decide(
        &self,
        counter: Counter,
        n: u64,
        keep: u64,
        now: Timestamp,
    ) -> Result<Counter, Denied> {
        let taken = counter.open(now, self.period).take(n, keep, self.limit(), now);
        self.pause.gate(now, taken).map(|tally| counter.with(tally))
    }

    fn correct(&self, step: impl Fn(Counter) -> Tally) {
        self.change(|counter| counter.with(step(counter)));
    }

    fn change(&self, step: impl Fn(Counter) -> Counter) {
        let Ok(_) =
            update_wide::<Infallible>(&self.counter, |word| Ok(step(Counter::unpack(word)).pack()));
    }
}

impl<C: Clock> Limit for FixedWindow<C> {
    use_clock!();

    #[inline]
    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.take_at(n, 0, now).map(drop)
    }

    #[inline]
    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        if n == 0 { Ok(()) } else { self.decide(self.peek(), n, 0, now).map(drop) }
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        self.pause.cap(now, self.peek().open(now, self.period).available(self.limit(), now))
    }

    #[inline]
    fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        if n == 0 {
            return Ok(Receipt::default());
        }
        let step = |word| self.decide(Counter::unpack(word), n, keep, now).map(Counter::pack);
        update_wide(&self.counter, step).map(Receipt::wide)
    }

    fn undo(&self, receipt: Receipt) -> bool {
        self.counter.undo(receipt)
    }
}

impl<C: Clock> Settle for FixedWindow<C> {
    fn charge_at(&self, n: u64, now: Timestamp) {
        if n > 0 {
            self.correct(|counter| counter.open(now, self.period).charge(n));
        }
    }

    fn refund_at(&self, n: u64, now: Timestamp) {
        self.correct(|Counter { tally, .. }| {
            let is_open = now.as_nanos() < tally.closes && !tally.opened_after(now, self.period);
            if is_open { tally.refund(n) } else { tally }
        });
    }
}

impl<C: Clock> Feedback for FixedWindow<C> {
    fn adopt_used_at(&self, used: u64, now: Timestamp) {
        self.correct(|counter| {
            let is_news = used > 0 && !counter.tally.opened_after(now, self.period);
            if is_news { counter.open(now, self.period).adopt(used) } else { counter.tally }
        });
    }

    fn pause_until(&self, until: Timestamp) {
        self.pause.extend(until);
    }
}

impl<C> fmt::Debug for FixedWindow<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedWindow")
            .field("limit", &self.limit)
            .field("period", &Duration::from_nanos(self.period))
            .finish_non_exhaustive()
    }
}
