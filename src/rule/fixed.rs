//! Counting in fixed windows.

use super::{Usage, check_request, join, split};
use crate::denied::{Denied, Reason};
use crate::time::Timestamp;

/// The count of one window, and when that window closes.
#[derive(Clone, Copy, Debug)]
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
        Usage { used: self.used, limit, reset_after }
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

    #[inline]
    pub(crate) const fn pack(self) -> u128 {
        join(self.closes, self.used)
    }

    #[inline]
    pub(crate) const fn unpack(word: u128) -> Self {
        let (closes, used) = split(word);
        Self { closes, used }
    }
}

/// Where one window gives way to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edges {
    pub(crate) period: u64,
    /// If so, edges are whole periods apart. If not, a window opens at its first request.
    pub(crate) aligned: bool,
}

impl Edges {
    /// The window that counts a call at `now`: the open one, unless that has closed.
    #[inline]
    pub(crate) fn roll(self, tally: Tally, now: Timestamp) -> Tally {
        let now = now.min(Timestamp::HORIZON).as_nanos();
        if now < tally.closes {
            return tally;
        }
        let elapsed = if self.aligned { (now - tally.closes) % self.period } else { 0 };
        Tally { closes: now - elapsed + self.period, used: 0 }
    }

    /// An empty window that closes at the first of the edges through `boundary`.
    pub(crate) const fn first(self, boundary: Timestamp) -> Tally {
        Tally { closes: boundary.as_nanos() % self.period, used: 0 }
    }

    /// Keeps the count, and closes at the next of the edges through `boundary`.
    pub(crate) fn realign(self, tally: Tally, boundary: Timestamp, now: Timestamp) -> Tally {
        let open = self.roll(tally, now);
        // A stale `now` must not pick an edge from before the open window began.
        let now = now.max(Timestamp::from_nanos(open.closes.saturating_sub(self.period)));
        let next = Self { aligned: true, ..self }.roll(self.first(boundary), now);
        Tally { closes: next.closes, used: open.used }
    }
}
