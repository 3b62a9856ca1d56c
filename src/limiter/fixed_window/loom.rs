//! A fixed window whose terms change as those in a file do, for the models. Loom cannot map a file.

use super::protocol::Fixed;
use super::stamped::Stamped;
use crate::limiter::pause::Pause;
use crate::limiter::protocol::{Terms, impl_limit_by_protocol};
use crate::rule::Window;
use crate::sync::{AtomicU64, AtomicU128, Versioned};
use crate::time::{Clock, Timestamp};

/// The words of a fixed or aligned window's file.
pub struct ChangingWindow<C> {
    counter: AtomicU128,
    periods: AtomicU64,
    /// The limit, the period and the boundary.
    terms: Versioned<3>,
    is_aligned: bool,
    pause: Pause,
    clock: C,
}

impl<C: Clock> ChangingWindow<C> {
    /// It is aligned if it has a `boundary`.
    pub fn new(window: Window, boundary: Option<Timestamp>, clock: C) -> Self {
        Self {
            counter: AtomicU128::new(0),
            periods: AtomicU64::new(0),
            terms: Versioned::new(to_words(window, boundary)),
            is_aligned: boundary.is_some(),
            pause: Pause::new(),
            clock,
        }
    }

    /// For one setter at a time.
    pub fn set_window_at(&self, window: Window, boundary: Option<Timestamp>, now: Timestamp) {
        self.protocol().change_terms(now, || self.terms.write(to_words(window, boundary)));
    }

    fn forget_usage(&self, now: Timestamp) {
        self.protocol().reset(now);
    }

    fn protocol(&self) -> Fixed<'_, impl Fn() -> Terms + Copy, Stamped<'_>> {
        let terms = || {
            let [limit, period, edge] = self.terms.read();
            Terms {
                limit,
                period,
                boundary: self.is_aligned.then_some(Timestamp::from_nanos(edge)),
            }
        };
        let form = Stamped { periods: &self.periods };
        Fixed { counter: &self.counter, form, pause: &self.pause, terms }
    }
}

fn to_words(window: Window, boundary: Option<Timestamp>) -> [u64; 3] {
    [window.limit(), window.period_nanos(), boundary.map_or(0, Timestamp::as_nanos)]
}

impl_limit_by_protocol!(ChangingWindow<C> where C);

impl<C> core::fmt::Debug for ChangingWindow<C> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("ChangingWindow").finish_non_exhaustive()
    }
}
