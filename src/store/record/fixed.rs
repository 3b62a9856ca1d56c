//! A fixed or aligned window's record: `paused_until`, `closes`, `used`.

use std::vec::Vec;

use super::window::{unless_paused, window_reply};
use crate::rule::{Counter, Tally, Window};
use crate::store::backend::{Reply, Request};
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fixed {
    paused_until: Timestamp,
    /// The end of the latest window in which something was granted.
    closes: u64,
    used: u64,
}

impl Fixed {
    pub(super) fn from_words(words: &[u64]) -> Option<Self> {
        let &[paused_until, closes, used] = words else { return None };
        Some(Self { paused_until: Timestamp::from_nanos(paused_until), closes, used })
    }

    pub(super) fn to_words(self) -> Vec<u64> {
        [self.paused_until.as_nanos(), self.closes, self.used].into()
    }

    pub(super) fn idle_at(&self) -> Timestamp {
        self.paused_until.max(Timestamp::from_nanos(self.closes))
    }

    pub(super) fn apply(
        &mut self,
        window: Window,
        boundary: Option<Timestamp>,
        request: Request,
        now: Timestamp,
    ) -> Reply {
        let (limit, period) = (window.limit(), window.period_nanos());
        let counter = |tally| Counter::UNALIGNED.with(tally).through(boundary, now, period);
        let mut tally = Tally { closes: self.closes, used: self.used };
        let mut verdict = Ok(());
        match request {
            Request::Take { n, .. } => {
                let taken = counter(tally).open(now, period).take(n, 0, limit, now);
                verdict = unless_paused(taken, self.paused_until, now).map(|taken| tally = taken);
            }
            Request::Refund { n } if now.as_nanos() < tally.closes => tally = tally.refund(n),
            Request::Pause { until } => self.paused_until = self.paused_until.max(until),
            Request::Refund { .. } | Request::Usage | Request::Reset => {}
        }
        (self.closes, self.used) = (tally.closes, tally.used);
        window_reply(verdict, counter(tally).usage(limit, now, period), self.paused_until, now)
    }
}
