//! A key's pause, which is kept beside its count and is the same for every rule.

use std::time::Duration;

use crate::denied::{Denied, Reason};
use crate::limiter::Hold;
use crate::rule::Usage;
use crate::store::backend::{Reply, Request};
use crate::time::Timestamp;

/// The time before which nothing is granted. It is zero for a key that is not paused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pause(pub(super) Timestamp);

impl Pause {
    /// Lengthens or ends the pause, if that is what `request` asks for.
    pub(super) fn follow(&mut self, request: Request, now: Timestamp) {
        match request {
            Request::Pause { until } if until > now => self.0 = self.0.max(until),
            Request::EndPause => *self = Self::default(),
            _ => {}
        }
    }

    /// Refuses during the pause, and otherwise passes on the count's `verdict`.
    pub(super) fn gate<T>(self, verdict: Result<T, Denied>, now: Timestamp) -> Result<T, Denied> {
        if now >= self.0 {
            return verdict;
        }
        Err(Hold { reason: Reason::Paused, until: self.0 }.refusal(verdict.map(drop), now))
    }

    /// Makes the reply to a request, with what is left of the pause added to the count's `usage`.
    pub(super) fn reply(
        self,
        verdict: Result<Duration, Denied>,
        usage: Usage,
        now: Timestamp,
    ) -> Reply {
        Reply { verdict, usage: Some(usage.with_pause(self.0.saturating_duration_since(now))) }
    }
}
