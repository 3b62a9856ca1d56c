//! Counting in fixed windows.

use super::{Correction, Usage, check_request};
use crate::denied::{Denied, Reason};
use crate::time::Timestamp;

/// The count of one window, and when that window closes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tally {
    pub(crate) closes: u64,
    pub(crate) used: u64,
}

impl Tally {
    #[inline]
    pub(crate) fn take(
        self,
        n: u64,
        keep: u64,
        limit: u64,
        now: Timestamp,
    ) -> Result<Self, Denied> {
        let need = n.saturating_add(keep);
        check_request(need, limit, now)?;
        if self.used > limit - need {
            return Err(Denied::until(Reason::Exhausted, Timestamp::from_nanos(self.closes), now));
        }
        Ok(Self { used: self.used + n, ..self })
    }

    pub(crate) fn usage(self, limit: u64, now: Timestamp) -> Usage {
        let reset_after = Timestamp::from_nanos(self.closes).saturating_duration_since(now);
        Usage::new(self.used, limit, reset_after)
    }

    pub(crate) fn correct(self, correction: Correction) -> Self {
        let used = match correction {
            Correction::Charge(n) => self.used.saturating_add(n),
            Correction::Refund(n) => self.used.saturating_sub(n),
            Correction::Adopt(used) => self.used.max(used),
            Correction::Reset => 0,
        };
        Self { used, ..self }
    }

    /// Whether `now` is from before this window opened.
    pub(crate) fn opened_after(self, now: Timestamp, period: u64) -> bool {
        now.as_nanos().saturating_add(period) < self.closes
    }
}

/// A tally, and how its window gives way to the next.
#[cfg(any(feature = "postgres", feature = "zookeeper"))]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counter {
    pub(crate) tally: Tally,
    /// If so, edges are whole periods apart. If not, a window opens at its first call.
    aligned: bool,
}

#[cfg(any(feature = "postgres", feature = "zookeeper"))]
impl Counter {
    /// No window is open, and the first call opens one.
    pub(crate) const UNALIGNED: Self = Self::new(Tally { closes: 0, used: 0 }, false);

    pub(crate) const fn new(tally: Tally, aligned: bool) -> Self {
        Self { tally, aligned }
    }

    /// An empty window that closes at the first of the edges through `boundary`.
    pub(crate) const fn aligned(boundary: Timestamp, period: u64) -> Self {
        Self::new(Tally { closes: boundary.as_nanos() % period, used: 0 }, true)
    }

    pub(crate) fn with(self, tally: Tally) -> Self {
        Self { tally, ..self }
    }

    /// The window that counts a call at `now`: the open one, unless that has closed.
    pub(crate) fn open(self, now: Timestamp, period: u64) -> Tally {
        let now = now.min(Timestamp::HORIZON).as_nanos();
        if now < self.tally.closes {
            return self.tally;
        }
        let elapsed = if self.aligned { (now - self.tally.closes) % period } else { 0 };
        Tally { closes: now - elapsed + period, used: 0 }
    }

    /// A counter whose next window, if it is due at `now`, has its edges through `boundary`.
    pub(crate) fn through(self, boundary: Option<Timestamp>, now: Timestamp, period: u64) -> Self {
        let is_closed = now.min(Timestamp::HORIZON).as_nanos() >= self.tally.closes;
        boundary.filter(|_| is_closed).map_or(self, |boundary| Self::aligned(boundary, period))
    }

    pub(crate) fn usage(self, limit: u64, now: Timestamp, period: u64) -> Usage {
        if !self.aligned && now.as_nanos() >= self.tally.closes {
            // No window is open until the next request.
            return Tally { used: 0, ..self.tally }.usage(limit, now);
        }
        self.open(now, period).usage(limit, now)
    }
}
