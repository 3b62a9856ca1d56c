//! The counter that starts again each period.

mod form;
#[cfg(penstock_loom)]
pub(super) mod loom;
mod protocol;
#[cfg(any(feature = "host", penstock_loom))]
mod stamped;

use core::fmt;
use core::time::Duration;

use form::Closing;
pub(crate) use protocol::Fixed;
#[cfg(feature = "host")]
pub(crate) use stamped::Stamped;

use super::pause::Pause;
use super::protocol::{Terms, impl_limit_by_protocol};
use crate::config_error::ConfigError;
use crate::limit::Control;
use crate::rule::{Counter, MAX_PERMITS, Usage, Window};
use crate::sync::{AtomicU64, AtomicU128, Ordering, const_fn};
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
        /// Each window opens at the first call after the last one closed.
        pub fn new(window: Window) -> Self {
            Self::starting(window, Counter::UNALIGNED)
        }
    }

    const_fn! {
        /// Windows whose edges are whole periods before and after `boundary`.
        ///
        /// ```
        /// use std::time::Duration;
        /// use penstock::{FixedWindow, Limit, Timestamp, Window};
        ///
        /// let calls = FixedWindow::aligned(Window::per_minute(5), Timestamp::ZERO);
        /// let at = |seconds| Timestamp::ZERO + Duration::from_secs(seconds);
        /// assert_eq!(calls.acquire_up_to_at(9, at(59)), 5);
        /// assert_eq!(calls.acquire_up_to_at(9, at(60)), 5);
        /// ```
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
    /// The limit in force, and the period.
    #[inline]
    pub fn window(&self) -> Window {
        Window::from_parts(self.limit.load(Ordering::Relaxed), self.period)
    }

    /// How much of the open window is used, when it closes, and how long a pause lasts.
    pub fn usage(&self) -> Usage {
        self.usage_at(self.clock.now())
    }

    /// [`usage`](FixedWindow::usage) at `now`.
    pub fn usage_at(&self, now: Timestamp) -> Usage {
        Control::usage_at(self, now)
    }

    /// Changes the limit. The count carries over.
    ///
    /// ```
    /// use penstock::{FixedWindow, Limit, Timestamp, Window};
    ///
    /// let calls = FixedWindow::new(Window::per_minute(5));
    /// assert!(calls.try_acquire_at(5, Timestamp::ZERO).is_ok());
    /// calls.set_limit(8)?;
    /// assert_eq!(calls.available_at(Timestamp::ZERO), 3);
    /// # Ok::<(), penstock::ConfigError>(())
    /// ```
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
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{FixedWindow, Limit, ManualClock, Timestamp, Window};
    ///
    /// let calls = FixedWindow::new(Window::per_minute(5)).with_clock(ManualClock::new());
    /// assert!(calls.try_acquire(5).is_ok());
    /// calls.realign(Timestamp::ZERO + Duration::from_secs(20));
    /// assert_eq!(calls.usage().reset_after(), Duration::from_secs(20));
    /// ```
    pub fn realign(&self, boundary: Timestamp) {
        self.realign_at(boundary, self.clock.now());
    }

    /// [`realign`](FixedWindow::realign) at `now`, which should be no earlier than any grant.
    pub fn realign_at(&self, boundary: Timestamp, now: Timestamp) {
        self.protocol().change(now, |counter, period| Some(counter.realign(boundary, now, period)));
    }

    /// A refund that tells whether it made room.
    #[cfg(feature = "alloc")]
    pub(crate) fn give_back(&self, n: u64, granted: Timestamp) -> bool {
        self.protocol().give_back(n, granted)
    }

    fn forget_usage(&self, now: Timestamp) {
        self.protocol().reset(now);
    }

    #[inline]
    fn protocol(&self) -> Fixed<'_, impl Fn() -> Terms + Copy, Closing> {
        let terms = || Terms::of(self.window());
        Fixed { counter: &self.counter, form: Closing, pause: &self.pause, terms }
    }
}

impl_limit_by_protocol!(FixedWindow<C> where C);

impl<C> fmt::Debug for FixedWindow<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedWindow")
            .field("limit", &self.limit)
            .field("period", &Duration::from_nanos(self.period))
            .finish_non_exhaustive()
    }
}
