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
