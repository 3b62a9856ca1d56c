//! Counting in fixed windows.

use super::{MAX_SPAN, Usage, check_request, join, split};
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

    pub(crate) fn available(self, limit: u64, now: Timestamp) -> u64 {
        if now > Timestamp::HORIZON { 0 } else { limit.saturating_sub(self.used) }
    }

    pub(crate) fn usage(self, limit: u64, now: Timestamp) -> Usage {
        let reset_after = Timestamp::from_nanos(self.closes).saturating_duration_since(now);
        Usage::new(self.used, limit, reset_after)
    }

    pub(crate) fn charge(self, n: u64) -> Self {
        Self { used: self.used.saturating_add(n), ..self }
    }

    pub(crate) fn refund(self, n: u64) -> Self {
        Self { used: self.used.saturating_sub(n), ..self }
    }

    pub(crate) fn adopt(self, used: u64) -> Self {
        Self { used: self.used.max(used), ..self }
    }

    /// Whether `now` is from before this window opened.
    pub(crate) fn opened_after(self, now: Timestamp, period: u64) -> bool {
        now.as_nanos().saturating_add(period) < self.closes
    }
}

/// A tally and how its window gives way to the next, in one word so that they change together.
///
/// Bit 127 is `aligned`, bits 64 to 126 are the tally's `closes`, and bits 0 to 63 its `used`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counter {
    pub(crate) tally: Tally,
    /// If so, edges are whole periods apart. If not, a window opens at its first call.
    aligned: bool,
}

/// No window closes this late: the horizon and the longest period add up to less.
const ALIGNED_BIT: u64 = 1 << 63;
const _: () = assert!(Timestamp::HORIZON.as_nanos() + (MAX_SPAN.as_nanos() as u64) < ALIGNED_BIT);

impl Counter {
    /// No window is open, and the first call opens one.
    pub(crate) const UNALIGNED: Self = Self::new(Tally { closes: 0, used: 0 }, false);

    #[inline]
    pub(crate) const fn new(tally: Tally, aligned: bool) -> Self {
        Self { tally, aligned }
    }

    /// An empty window that closes at the first of the edges through `boundary`.
    pub(crate) const fn aligned(boundary: Timestamp, period: u64) -> Self {
        Self::new(Tally { closes: boundary.as_nanos() % period, used: 0 }, true)
    }

    #[inline]
    pub(crate) fn with(self, tally: Tally) -> Self {
        Self { tally, ..self }
    }

    /// The window that counts a call at `now`: the open one, unless that has closed.
    #[inline]
    pub(crate) fn open(self, now: Timestamp, period: u64) -> Tally {
        let now = now.min(Timestamp::HORIZON).as_nanos();
        if now < self.tally.closes {
            return self.tally;
        }
        let elapsed = if self.aligned { (now - self.tally.closes) % period } else { 0 };
        Tally { closes: now - elapsed + period, used: 0 }
    }

    /// A counter whose next window, if it is due at `now`, has its edges through `boundary`.
    #[cfg(any(feature = "postgres", feature = "zookeeper"))]
    pub(crate) fn through(self, boundary: Option<Timestamp>, now: Timestamp, period: u64) -> Self {
        let is_closed = now.min(Timestamp::HORIZON).as_nanos() >= self.tally.closes;
        boundary.filter(|_| is_closed).map_or(self, |boundary| Self::aligned(boundary, period))
    }

    /// Nothing used at `now`, even if the open window lies far ahead. The edges stay where they are.
    pub(crate) fn reset(self, now: Timestamp, period: u64) -> Self {
        if !self.aligned {
            return Self::UNALIGNED;
        }
        let edge = Timestamp::from_nanos(self.tally.closes);
        self.with(Self::aligned(edge, period).open(now, period))
    }

    pub(crate) fn usage(self, limit: u64, now: Timestamp, period: u64) -> Usage {
        if !self.aligned && now.as_nanos() >= self.tally.closes {
            // No window is open until the next request.
            return Tally { used: 0, ..self.tally }.usage(limit, now);
        }
        self.open(now, period).usage(limit, now)
    }

    /// Keeps the count, and closes at the next of the edges through `boundary`.
    pub(crate) fn realign(self, boundary: Timestamp, now: Timestamp, period: u64) -> Self {
        let open = self.open(now, period);
        // A stale `now` must not pick an edge from before the open window began.
        let now = now.max(Timestamp::from_nanos(open.closes.saturating_sub(period)));
        let moved = Self::aligned(boundary, period);
        moved.with(Tally { used: open.used, ..moved.open(now, period) })
    }

    #[inline]
    pub(crate) const fn pack(self) -> u128 {
        join(self.tally.closes | if self.aligned { ALIGNED_BIT } else { 0 }, self.tally.used)
    }

    #[inline]
    pub(crate) const fn unpack(word: u128) -> Self {
        let (high, used) = split(word);
        Self {
            tally: Tally { closes: high & !ALIGNED_BIT, used },
            aligned: high & ALIGNED_BIT != 0,
        }
    }
}
