//! A fixed window on borrowed words: one CAS both opens a window and counts in it.

use core::convert::Infallible;

use super::form::Form;
use crate::denied::Denied;
use crate::limit::Receipt;
use crate::limiter::pause::Pause;
use crate::limiter::protocol::{Protocol, Terms};
use crate::limiter::reservation::Undo;
use crate::rule::{Counter, Tally, Usage, split};
use crate::sync::{AtomicU128, Change, load_by_high, replace_wide, swap_until_won, update_wide};
use crate::time::Timestamp;

/// The protocol.
pub(crate) struct Fixed<'a, T, F> {
    /// A [`Counter`], whose bits `form` sets out. The count is its low half.
    pub(crate) counter: &'a AtomicU128,
    pub(crate) form: F,
    pub(crate) pause: &'a Pause,
    /// Called after the counter is read, so a caller's terms are as new as the last grant's were.
    pub(crate) terms: T,
}

impl<T: Fn() -> Terms, F: Form> Fixed<'_, T, F> {
    pub(crate) fn reset(&self, now: Timestamp) {
        self.change(now, |counter, period| counter.reset(now, period));
    }

    /// A refund that tells whether it lowered the count.
    pub(crate) fn give_back(&self, n: u64, granted: Timestamp) -> bool {
        let Change { before, after } = self.correct(granted, |Counter { tally, .. }, period| {
            let is_open = granted.as_nanos() < tally.closes && !tally.opened_after(granted, period);
            if is_open { tally.refund(n) } else { tally }
        });
        split(after).1 < split(before).1
    }

    #[inline(always)]
    fn load(&self) -> u128 {
        // Acquire, with each writer's Release: no caller adds to a count that was made under a lower
        // limit than its own. A read that races a reset or an undo may be torn; a CAS then fails.
        load_by_high(self.counter)
    }

    #[inline(always)]
    fn read(&self, word: u128) -> (Counter, Terms) {
        let terms = (self.terms)();
        (self.form.read(word, terms), terms)
    }

    /// The word after a grant.
    #[inline(always)]
    fn decide(&self, word: u128, n: u64, keep: u64, now: Timestamp) -> Result<u128, Denied> {
        let (counter, terms) = self.read(word);
        let taken = counter.open(now, terms.period).take(n, keep, terms.limit, now);
        let tally = self.pause.gate(now, taken)?;
        Ok(self.form.write(counter.with(tally), terms, word, now))
    }

    fn correct(&self, now: Timestamp, step: impl Fn(Counter, u64) -> Tally) -> Change<u128> {
        self.change(now, |counter, period| counter.with(step(counter, period)))
    }

    /// Applies `step` to the counter and the period, for a call at `now`.
    pub(super) fn change(
        &self,
        now: Timestamp,
        step: impl Fn(Counter, u64) -> Counter,
    ) -> Change<u128> {
        let Ok(change) = update_wide::<Infallible>(self.counter, |word| {
            let (counter, terms) = self.read(word);
            Ok(self.form.write(step(counter, terms.period), terms, word, now))
        });
        change
    }
}

impl<T: Fn() -> Terms, F: Form> Protocol for Fixed<'_, T, F> {
    #[inline]
    fn pause(&self) -> &Pause {
        self.pause
    }

    #[inline(always)]
    fn take(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        // Release: see `load`.
        let swap = |before, after| {
            if replace_wide(self.counter, before, after) { Ok(before) } else { Err(self.load()) }
        };
        swap_until_won(self.load(), |word| self.decide(word, n, keep, now), swap).map(Receipt::wide)
    }

    #[inline]
    fn check(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.decide(self.load(), n, 0, now).map(drop)
    }

    fn available(&self, now: Timestamp) -> u64 {
        let (counter, terms) = self.read(self.load());
        counter.open(now, terms.period).available(terms.limit, now)
    }

    fn usage(&self, now: Timestamp) -> Usage {
        let (counter, terms) = self.read(self.load());
        counter.usage(terms.limit, now, terms.period)
    }

    fn undo(&self, receipt: Receipt) -> bool {
        self.counter.undo(receipt)
    }

    fn charge(&self, n: u64, now: Timestamp) {
        self.correct(now, |counter, period| counter.open(now, period).charge(n));
    }

    fn refund(&self, n: u64, now: Timestamp) {
        self.give_back(n, now);
    }

    fn adopt(&self, used: u64, now: Timestamp) {
        self.correct(now, |counter, period| {
            let is_stale = counter.tally.opened_after(now, period);
            if is_stale { counter.tally } else { counter.open(now, period).adopt(used) }
        });
    }
}
