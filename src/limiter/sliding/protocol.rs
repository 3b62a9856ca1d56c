//! The exact sliding window on borrowed words.

use super::count::Refunds;
use super::log::{Halt, Log, Outdated, Stamp, View};
use crate::denied::{Denied, Reason};
use crate::limit::Receipt;
use crate::limiter::{ClaimWord, Claims, Holds, Home, Now, Pause};
use crate::rule::{Correction, Terms, Usage, check_request};
use crate::sync::{Backoff, Change};
use crate::time::Timestamp;

/// Far above any limit, and low enough that charges cannot use up the running total.
const MAX_CHARGE: u64 = 1 << 30;

/// The protocol.
#[derive(Clone, Copy)]
pub(crate) struct Sliding<'a, T> {
    pub(crate) log: Log<'a>,
    pub(crate) refunds: &'a Refunds,
    pub(crate) pause: &'a Pause,
    pub(crate) claim: &'a ClaimWord,
    /// Called after the log is read, so a caller's terms are as new as the last grant's were. The
    /// limit must be less than the log's length.
    pub(crate) terms: T,
}

impl<T: Fn() -> Terms + Copy> Sliding<'_, T> {
    /// Takes a grant out of the log, and tells whether that made room.
    pub(crate) fn give_back(&self, n: u64, granted: Timestamp) -> bool {
        // A grant from before a reset is gone already, and must not free the permits of later ones.
        if self.refunds.may_have_erased(Stamp::of(granted))
            && self.log.decide(|view| Ok(view.has_forgotten(Stamp::of(granted))?)) != Ok(false)
        {
            return false;
        }
        // The refund makes the room at once, and the edit makes it last. The refund must come first:
        // it adds to a total that it reads from the log, which must not hold these permits already.
        let Some(expired) = self.free(n, u64::MAX, granted) else { return false };
        if let Ok(view) = self.log.decide(Ok) {
            // It must not start again, or some entries would get the permits twice.
            let _ = view.remove(n, Stamp::of(granted), expired);
        }
        true
    }

    /// Forgets all grants.
    fn reset(&self) {
        // An entry of its own, since a racing take would pass on the newest stamp, however wild.
        let appended = self.log.decide(|view| Ok((view.append(1, Stamp::NEVER)?.after, view)));
        if let Ok((total, view)) = appended {
            self.refunds.free_all(total, view.newest.stamp);
            let _ = view.erase();
        }
    }

    fn free(&self, n: u64, last: u64, granted: Timestamp) -> Option<Stamp> {
        self.refunds.free(self.log, n, last, granted, (self.terms)().period)
    }

    #[inline(always)]
    fn take_on(
        &self,
        view: &View<'_>,
        n: u64,
        keep: u64,
        now: Timestamp,
    ) -> Result<Change<u64>, Halt> {
        self.admit(view, n, keep, now)?;
        log_grant(view, n, now)
    }

    /// Out of line: around a loop, a view does not fit in the registers.
    #[cold]
    #[inline(never)]
    fn take_again(
        self,
        n: u64,
        keep: u64,
        now: Timestamp,
        lost: bool,
    ) -> Result<Change<u64>, Denied> {
        if lost {
            Backoff::new().pause();
        }
        self.log.decide(|view| self.take_on(&view, n, keep, now))
    }

    #[inline(always)]
    fn admit(&self, view: &View<'_>, n: u64, keep: u64, now: Timestamp) -> Result<(), Halt> {
        let (need, Terms { limit, period, .. }) = (n.saturating_add(keep), (self.terms)());
        check_request(need, limit, now).map_err(Halt::Refused)?;
        match view.falls_to(limit - need, n, self.refunds, now, period)? {
            due if due > now => Err(Halt::Refused(Denied::until(Reason::Exhausted, due, now))),
            _ => Ok(()),
        }
    }

    /// Logs what `missing` asks for, whether or not there is room.
    fn force(&self, now: Timestamp, missing: impl Fn(&View<'_>) -> Result<u64, Outdated>) {
        // Only a log that grants nothing more refuses.
        let _ = self.log.decide(|view| match missing(&view)? {
            0 => Ok(()),
            n => log_grant(&view, n, now.min(Timestamp::HORIZON)).map(drop),
        });
    }
}

/// A stale grant takes the newest one's stamp, which keeps the log sorted.
#[inline(always)]
fn log_grant(view: &View<'_>, n: u64, now: Timestamp) -> Result<Change<u64>, Halt> {
    view.append(n, view.newest.stamp.max(Stamp::of(now)))
}

impl<T: Fn() -> Terms + Copy> Home for Sliding<'_, T> {
    #[inline(always)]
    fn holds(self) -> impl Holds {
        self.pause
    }

    #[inline(always)]
    fn claims(&self) -> Claims<'_> {
        Claims::of_limit(self.claim)
    }

    #[inline(always)]
    fn take(self, n: u64, keep: u64, now: Now<'_>) -> Result<Receipt, Denied> {
        let now = now.time();
        let change = match self.log.hinted_view().map(|view| self.take_on(&view, n, keep, now)) {
            Ok(Ok(change)) => change,
            Ok(Err(Halt::Refused(denied))) => return Err(denied),
            first => self.take_again(n, keep, now, first.is_ok())?,
        };
        Ok(Receipt::placed(now.as_nanos(), change))
    }

    fn check(self, n: u64, now: Now<'_>) -> Result<(), Denied> {
        self.log.decide(|view| self.admit(&view, n, 0, now.time()))
    }

    fn usage(self, now: Now<'_>) -> Usage {
        let now = now.time();
        let usage = self.log.decide(|view| {
            let Terms { limit, period, .. } = (self.terms)();
            let used = view.used(self.refunds, [now; 2], period)?;
            let resets = if used == 0 { now } else { view.newest.stamp.expiry(period) };
            Ok(Usage::new(used, limit, resets.saturating_duration_since(now)))
        });
        usage.unwrap_or_else(|_| {
            let limit = (self.terms)().limit;
            Usage::new(limit, limit, core::time::Duration::MAX)
        })
    }

    fn undo(self, receipt: Receipt) -> bool {
        receipt.into_placed().is_some_and(|(nanos, Change { before, after })| {
            self.free(after.saturating_sub(before), after, Timestamp::from_nanos(nanos)).is_some()
        })
    }

    fn correct(self, correction: Correction, now: Now<'_>) -> bool {
        let now = now.time();
        match correction {
            Correction::Refund(n) => return self.free(n, u64::MAX, now).is_some(),
            Correction::Charge(n) => self.force(now, |_| Ok(n.min(MAX_CHARGE))),
            Correction::Adopt(used) => self.force(now, |view| {
                // No refunded permit may pass for a used one, however old the report is.
                let times = [now, Timestamp::from_nanos(u64::MAX)];
                let counted = view.used(self.refunds, times, (self.terms)().period)?;
                Ok(used.min(MAX_CHARGE).saturating_sub(counted))
            }),
            Correction::Reset => self.reset(),
        }
        false
    }
}
