use core::convert::Infallible;

use super::pause::Pause;
use super::reservation::Undo;
use crate::config_error::ConfigError;
use crate::denied::Denied;
use crate::limit::{Feedback, Limit, Receipt, Settle, use_clock};
use crate::rule::{Edges, MAX_PERMITS, Tally, Usage, Window};
use crate::sync::{AtomicBool, AtomicU64, AtomicU128, Ordering, const_fn, update_wide};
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
#[derive(Debug)]
pub struct FixedWindow<C = SystemClock> {
    tally: AtomicU128,
    /// Relaxed, like `aligned`: they are read after the tally, which orders them.
    limit: AtomicU64,
    aligned: AtomicBool,
    period: u64,
    pause: Pause,
    clock: C,
}

impl FixedWindow {
    const_fn! {
        /// Each window opens at the first request after the last one closed.
        pub fn new(window: Window) -> Self {
            Self::with_edges(window, false, Timestamp::ZERO)
        }
    }

    const_fn! {
        /// Windows whose edges are whole periods before and after `boundary`.
        pub fn aligned(window: Window, boundary: Timestamp) -> Self {
            Self::with_edges(window, true, boundary)
        }
    }

    const_fn! {
        fn with_edges(window: Window, aligned: bool, boundary: Timestamp) -> Self {
            let period = window.period_nanos();
            Self {
                tally: AtomicU128::new(Edges { period, aligned }.first(boundary).pack()),
                limit: AtomicU64::new(window.limit()),
                aligned: AtomicBool::new(aligned),
                period,
                pause: Pause::new(),
                clock: SystemClock,
            }
        }
    }

    /// Reads `clock` instead of the system's.
    pub fn with_clock<C: Clock>(self, clock: C) -> FixedWindow<C> {
        let Self { tally, limit, aligned, period, pause, .. } = self;
        FixedWindow { tally, limit, aligned, period, pause, clock }
    }
}

impl<C: Clock> FixedWindow<C> {
    /// How much of the open window is used, and when it closes.
    pub fn usage(&self) -> Usage {
        self.usage_at(self.now())
    }

    /// [`usage`](FixedWindow::usage) at `now`.
    pub fn usage_at(&self, now: Timestamp) -> Usage {
        let tally = self.peek();
        if !self.edges().aligned && now.as_nanos() >= tally.closes {
            // No window is open until the next request.
            return Tally { used: 0, ..tally }.usage(self.limit(), now);
        }
        self.edges().roll(tally, now).usage(self.limit(), now)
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
    pub fn realign(&self, boundary: Timestamp) {
        self.realign_at(boundary, self.now());
    }

    /// [`realign`](FixedWindow::realign) at `now`.
    pub fn realign_at(&self, boundary: Timestamp, now: Timestamp) {
        let edges = self.edges();
        self.aligned.store(true, Ordering::Relaxed);
        self.change(|tally| edges.realign(tally, boundary, now));
    }

    #[inline]
    fn limit(&self) -> u64 {
        self.limit.load(Ordering::Relaxed)
    }

    #[inline]
    fn edges(&self) -> Edges {
        Edges { period: self.period, aligned: self.aligned.load(Ordering::Relaxed) }
    }

    #[inline]
    fn peek(&self) -> Tally {
        // Relaxed: a peek decides nothing.
        Tally::unpack(self.tally.load(Ordering::Relaxed))
    }

    #[inline]
    fn decide(&self, tally: Tally, n: u64, keep: u64, now: Timestamp) -> Result<Tally, Denied> {
        self.pause.gate(now, self.edges().roll(tally, now).take(n, keep, self.limit(), now))
    }

    fn change(&self, step: impl Fn(Tally) -> Tally) {
        let Ok(_) =
            update_wide::<Infallible>(&self.tally, |word| Ok(step(Tally::unpack(word)).pack()));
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
        self.pause.cap(now, self.edges().roll(self.peek(), now).available(self.limit(), now))
    }

    #[inline]
    fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        if n == 0 {
            return Ok(Receipt::default());
        }
        let step = |word| self.decide(Tally::unpack(word), n, keep, now).map(Tally::pack);
        update_wide(&self.tally, step).map(Receipt::wide)
    }

    fn undo(&self, receipt: Receipt) -> bool {
        self.tally.undo(receipt)
    }
}

impl<C: Clock> Settle for FixedWindow<C> {
    fn charge_at(&self, n: u64, now: Timestamp) {
        if n > 0 {
            self.change(|tally| self.edges().roll(tally, now).charge(n));
        }
    }

    fn refund_at(&self, n: u64, now: Timestamp) {
        self.change(|tally| {
            let is_open = now.as_nanos() < tally.closes && !tally.opened_after(now, self.period);
            if is_open { tally.refund(n) } else { tally }
        });
    }
}

impl<C: Clock> Feedback for FixedWindow<C> {
    fn adopt_used_at(&self, used: u64, now: Timestamp) {
        self.change(|tally| {
            let is_news = used > 0 && !tally.opened_after(now, self.period);
            if is_news { self.edges().roll(tally, now).adopt(used) } else { tally }
        });
    }

    fn pause_until(&self, until: Timestamp) {
        self.pause.extend(until);
    }
}
