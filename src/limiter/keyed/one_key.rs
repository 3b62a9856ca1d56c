//! One key of a keyed limiter, as a `Limit`.

use core::fmt;
use core::time::Duration;

use super::ledger::{KeyRule, Ledger};
use crate::denied::Denied;
use crate::limit::{Feedback, Limit, Receipt, Settle, use_clock};
use crate::limiter::reservation::Undo;
use crate::rule::Ask;
use crate::time::{Clock, Timestamp};

pub(super) struct OneKey<'a, R, C> {
    pub(super) ledger: &'a Ledger<R>,
    pub(super) clock: &'a C,
    pub(super) print: u64,
}

impl<R: KeyRule, C: Clock> Limit for OneKey<'_, R, C> {
    use_clock!();

    #[inline]
    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.take_at(n, 0, now).map(drop)
    }

    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.ledger.check(self.print, n, now)
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        self.ledger.available(self.print, now)
    }

    #[inline]
    fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        self.ledger.take(self.print, n, keep, now)
    }

    fn undo(&self, receipt: Receipt) -> bool {
        self.ledger.undo(receipt)
    }

    fn book_at(&self, n: u64, max_wait: Duration, now: Timestamp) -> Result<Timestamp, Denied> {
        self.ledger.book(self.print, Ask::prepaid(n, max_wait), now).map(|(_, due)| due)
    }
}

impl<R: KeyRule, C: Clock> Settle for OneKey<'_, R, C> {
    fn charge_at(&self, n: u64, now: Timestamp) {
        if n > 0 {
            self.ledger.charge(self.print, n, now);
        }
    }

    fn refund_at(&self, n: u64, now: Timestamp) {
        let table = &self.ledger.table;
        table.lower(self.print, |state| Some(table.rule.refund(state, n, now)));
    }
}

impl<R: KeyRule, C: Clock> Feedback for OneKey<'_, R, C> {
    fn adopt_used_at(&self, used: u64, now: Timestamp) {
        if used > 0 {
            self.ledger.correct(self.print, now, |rule, state| rule.adopt(state, used, now));
        }
    }

    fn pause_until(&self, until: Timestamp) {
        // The time only tells which keys are idle. The clock is the last resort: for a caller with
        // its own timestamps it may be far ahead, and would evict keys that still owe.
        let pause =
            |now| self.ledger.correct(self.print, now, |rule, state| rule.pause(state, until));
        if !pause(self.ledger.table.time_reached()) {
            pause(self.now().min(until));
        }
    }
}

impl<R, C> Clone for OneKey<'_, R, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, C> Copy for OneKey<'_, R, C> {}

impl<R, C> fmt::Debug for OneKey<'_, R, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The fingerprint would help to guess the seed.
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
