//! The exact sliding window.

mod log;

use core::convert::Infallible;
use core::fmt;
use core::time::Duration;

use log::{Entry, Log, Outdated, View};

use super::pause::Pause;
use crate::config_error::{ConfigError, or_panic};
use crate::denied::{Denied, Reason};
use crate::limit::{Feedback, Limit, Receipt, Settle, use_clock};
use crate::rule::{Usage, Window, check_request};
use crate::sync::{AtomicU64, AtomicU128, Backoff, Change, Ordering, update_wide};
use crate::time::{Clock, SystemClock, Timestamp};

const MAX_LIMIT: u64 = 10_000_000;
/// Far above any limit, and low enough that charges cannot use up the running total.
const MAX_CHARGE: u64 = 1 << 30;

/// An exact log: no span of one period holds more than the limit. A grant at t counts in
/// [t, t + period).
///
/// It takes 16 bytes for each permit of its limit, which is at most 10,000,000. While calls ask for
/// equal amounts, a call's cost does not depend on the limit; mixed amounts cost a binary search.
///
/// ```
/// use std::time::Duration;
/// use penstock::{Limit, SlidingWindow, Timestamp, Window};
///
/// let orders = SlidingWindow::new(Window::new(100, Duration::from_secs(10))?);
/// let at = |millis| Timestamp::ZERO + Duration::from_millis(millis);
/// assert_eq!(orders.acquire_up_to_at(150, at(9_900)), 100);
/// assert_eq!(orders.available_at(at(10_000)), 0);
/// assert_eq!(orders.available_at(at(19_900)), 100);
/// # Ok::<(), penstock::ConfigError>(())
/// ```
///
/// A grant with a stale timestamp counts until the newest grant expires. A refund frees the oldest
/// permits that count at its timestamp, which errs on the safe side.
pub struct SlidingWindow<C = SystemClock> {
    log: Log,
    /// An [`Entry`]: permits up to its total are free from its time on, though they have not expired.
    refunded: AtomicU128,
    /// Relaxed: it is read after the log, which orders it.
    limit: AtomicU64,
    period: Duration,
    /// The period and the margin.
    span: Duration,
    pause: Pause,
    clock: C,
}

impl SlidingWindow {
    /// An empty window.
    ///
    /// # Panics
    /// If the limit is above 10,000,000.
    #[track_caller]
    pub fn new(window: Window) -> Self {
        or_panic(Self::try_new(window))
    }

    /// [`SlidingWindow::new`] for limits from configuration.
    ///
    /// # Errors
    /// If the limit is above 10,000,000.
    pub fn try_new(window: Window) -> Result<Self, ConfigError> {
        Self::try_with_max_limit(window, window.limit())
    }

    /// An empty window, with the memory for [`set_limit`](SlidingWindow::set_limit) to go up to
    /// `max_limit`.
    ///
    /// # Panics
    /// If `max_limit` is below the limit or above 10,000,000.
    #[track_caller]
    pub fn with_max_limit(window: Window, max_limit: u64) -> Self {
        or_panic(Self::try_with_max_limit(window, max_limit))
    }

    /// [`SlidingWindow::with_max_limit`] for limits from configuration.
    ///
    /// # Errors
    /// If `max_limit` is below the limit or above 10,000,000.
    pub fn try_with_max_limit(window: Window, max_limit: u64) -> Result<Self, ConfigError> {
        ConfigError::check_count("limit", window.limit(), 1, MAX_LIMIT)?;
        ConfigError::check_count("largest limit", max_limit, window.limit(), MAX_LIMIT)?;
        Ok(Self {
            log: Log::new(max_limit as usize + 1),
            refunded: AtomicU128::new(0),
            limit: AtomicU64::new(window.limit()),
            period: window.period(),
            span: window.period(),
            pause: Pause::new(),
            clock: SystemClock,
        })
    }

    /// Reads `clock` instead of the system's.
    pub fn with_clock<C: Clock>(self, clock: C) -> SlidingWindow<C> {
        let Self { log, refunded, limit, period, span, pause, .. } = self;
        SlidingWindow { log, refunded, limit, period, span, pause, clock }
    }
}

impl<C: Clock> SlidingWindow<C> {
    /// Counts each grant for `margin` longer, so that jitter on the way cannot bunch messages past
    /// the other side's limit.
    #[must_use]
    pub fn with_margin(self, margin: Duration) -> Self {
        Self { span: self.period.saturating_add(margin), ..self }
    }

    /// Changes the limit. Earlier grants still count.
    ///
    /// # Errors
    /// If `limit` is zero, or above the first limit or the one given to
    /// [`with_max_limit`](SlidingWindow::with_max_limit): the memory is fixed.
    pub fn set_limit(&self, limit: u64) -> Result<(), ConfigError> {
        ConfigError::check_count("limit", limit, 1, self.log.len() as u64 - 1)?;
        self.limit.store(limit, Ordering::Relaxed);
        Ok(())
    }

    /// How many permits count, and when the last of them expires.
    pub fn usage(&self) -> Usage {
        self.usage_at(self.now())
    }

    /// [`usage`](SlidingWindow::usage) at `now`.
    pub fn usage_at(&self, now: Timestamp) -> Usage {
        self.with_view(|view| {
            let used = self.used(view, now)?;
            let resets = if used == 0 { now } else { view.newest.expires };
            Ok(Usage {
                used,
                limit: self.limit(),
                reset_after: resets.saturating_duration_since(now),
            })
        })
    }

    #[inline]
    fn limit(&self) -> u64 {
        self.limit.load(Ordering::Relaxed)
    }

    #[inline]
    fn refunded(&self) -> Entry {
        // Relaxed: it only grows, and an old value frees less.
        Entry::unpack(self.refunded.load(Ordering::Relaxed))
    }

    #[inline]
    fn with_view<T>(&self, attempt: impl Fn(&View<'_>) -> Result<T, Outdated>) -> T {
        let mut backoff = Backoff::new();
        loop {
            match attempt(&self.log.view()) {
                Ok(value) => return value,
                Err(Outdated) => backoff.pause(),
            }
        }
    }

    /// Where charges have pushed counted entries out of the log, this is a lower bound above the limit.
    fn used(&self, view: &View<'_>, now: Timestamp) -> Result<u64, Outdated> {
        let expired = view.last_expired(now)?.unwrap_or(view.oldest.total - 1);
        let refunded = self.refunded();
        let freed = if refunded.expires <= now { expired.max(refunded.total) } else { expired };
        Ok(view.newest.total.saturating_sub(freed))
    }

    /// There is room for `need` permits once the permit that is a whole limit before them is free.
    #[inline]
    fn decide(
        &self,
        view: &View<'_>,
        n: u64,
        keep: u64,
        now: Timestamp,
    ) -> Result<Result<(), Denied>, Outdated> {
        let (need, limit) = (n.saturating_add(keep), self.limit());
        let mut verdict = check_request(need, limit, now);
        if verdict.is_ok() {
            let blocker = view.newest.total - (limit - need);
            let mut due = view.expiry_of(blocker, n, now)?;
            if due > now {
                let refunded = self.refunded();
                if blocker <= refunded.total {
                    due = due.min(refunded.expires);
                }
            }
            if due > now {
                verdict = Err(Denied::until(Reason::Exhausted, due, now));
            }
        }
        Ok(self.pause.gate(now, verdict))
    }

    /// Logs `n` permits, `n > 0`, and tells the running total around them.
    #[inline]
    fn record(
        &self,
        view: &View<'_>,
        n: u64,
        now: Timestamp,
    ) -> Result<Result<Change<u64>, Denied>, Outdated> {
        let Some(total) = view.newest.total.checked_add(n) else {
            return Ok(Err(Denied::OUT_OF_RANGE));
        };
        view.append(Entry { expires: view.newest.expires.max(now + self.span), total })?;
        Ok(Ok(Change { before: view.newest.total, after: total }))
    }

    /// Logs what `missing` asks for, whether or not there is room.
    fn force(&self, now: Timestamp, missing: impl Fn(&View<'_>) -> Result<u64, Outdated>) {
        self.with_view(|view| match missing(view)?.min(MAX_CHARGE) {
            0 => Ok(()),
            n => self.record(view, n, now.min(Timestamp::HORIZON)).map(drop),
        });
    }

    /// Frees the `n` oldest permits that count at `now`, but none after number `last`.
    fn free_oldest(&self, n: u64, last: u64, now: Timestamp) -> bool {
        let (expired, oldest, newest) = self
            .with_view(|view| Ok((view.last_expired(now)?, view.oldest.total, view.newest.total)));
        let Ok(change) = update_wide::<Infallible>(&self.refunded, |word| {
            let refunded = Entry::unpack(word);
            let freed = refunded.total.max(expired.unwrap_or(0));
            let total = freed.saturating_add(n).min(last).min(newest);
            // Before the oldest entry, nobody knows which permits count.
            if freed < oldest || total <= freed {
                return Ok(word);
            }
            Ok(Entry { expires: refunded.expires.max(now), total }.pack())
        });
        change.before != change.after
    }
}

impl<C: Clock> Limit for SlidingWindow<C> {
    use_clock!();

    #[inline]
    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.take_at(n, 0, now).map(drop)
    }

    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        if n == 0 { Ok(()) } else { self.with_view(|view| self.decide(view, n, 0, now)) }
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        if now > Timestamp::HORIZON {
            0
        } else {
            self.pause.cap(now, self.usage_at(now).remaining())
        }
    }

    #[inline]
    fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        if n == 0 {
            return Ok(Receipt::default());
        }
        let change = self.with_view(|view| match self.decide(view, n, keep, now)? {
            Ok(()) => self.record(view, n, now),
            Err(denied) => Ok(Err(denied)),
        })?;
        Ok(Receipt::placed(now.as_nanos(), change))
    }

    /// The entry stays, and stands in for as many older permits, which would have expired sooner.
    fn undo(&self, receipt: Receipt) -> bool {
        receipt.into_placed().is_some_and(|(nanos, Change { before, after })| {
            self.free_oldest(after.saturating_sub(before), after, Timestamp::from_nanos(nanos))
        })
    }
}

impl<C: Clock> Settle for SlidingWindow<C> {
    fn charge_at(&self, n: u64, now: Timestamp) {
        self.force(now, |_| Ok(n));
    }

    fn refund_at(&self, n: u64, now: Timestamp) {
        self.free_oldest(n, u64::MAX, now);
    }
}

impl<C: Clock> Feedback for SlidingWindow<C> {
    fn adopt_used_at(&self, used: u64, now: Timestamp) {
        // Refunded permits must not pass for used ones, however old the report is.
        let counted_at = now.max(self.refunded().expires);
        self.force(now, |view| Ok(used.saturating_sub(self.used(view, counted_at)?)));
    }

    fn pause_until(&self, until: Timestamp) {
        self.pause.extend(until);
    }
}

impl<C> fmt::Debug for SlidingWindow<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SlidingWindow")
            .field("limit", &self.limit)
            .field("period", &self.period)
            .field("margin", &(self.span - self.period))
            .finish_non_exhaustive()
    }
}
