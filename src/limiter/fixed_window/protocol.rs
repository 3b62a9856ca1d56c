//! A fixed window on borrowed words: one CAS both opens a window and counts in it.

use core::convert::Infallible;

use super::form::Form;
use crate::denied::Denied;
use crate::limit::Receipt;
use crate::limiter::pause::Pause;
use crate::limiter::protocol::{Protocol, Terms};
use crate::limiter::reservation::Undo;
use crate::rule::{Counter, Tally, Usage, split};
use crate::sync::{AtomicU128, Backoff, Change, load_by_high, replace_wide, update_wide};
use crate::time::Timestamp;

/// The protocol.
#[derive(Clone, Copy)]
pub(crate) struct Fixed<'a, T, F> {
    /// A [`Counter`], whose bits `form` sets out. The count is its low half.
    pub(crate) counter: &'a AtomicU128,
    pub(crate) form: F,
    pub(crate) pause: &'a Pause,
    /// Called after the counter is read, so a caller's terms are as new as the last grant's were.
    pub(crate) terms: T,
}

impl<T: Fn() -> Terms + Copy, F: Form> Fixed<'_, T, F> {
    pub(crate) fn reset(&self, now: Timestamp) {
        self.change(now, |counter, period| Some(counter.reset(now, period)));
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

    /// After a lost race. Out of line: around a loop, the terms do not fit in the registers.
    #[cold]
    #[inline(never)]
    fn take_again(self, n: u64, keep: u64, now: Timestamp) -> Result<Change<u128>, Denied> {
        Backoff::new().pause();
        update_wide(self.counter, |word| self.decide(word, n, keep, now))
    }

    /// One that changes nothing keeps the word's bits too, so the last take can still be undone.
    fn correct(&self, now: Timestamp, step: impl Fn(Counter, u64) -> Tally) -> Change<u128> {
        self.change(now, |counter, period| {
            let tally = step(counter, period);
            (tally != counter.tally).then(|| counter.with(tally))
        })
    }

    /// Applies `step` to the counter and the period, for a call at `now`. `None` keeps the word.
    pub(super) fn change(
        &self,
        now: Timestamp,
        step: impl Fn(Counter, u64) -> Option<Counter>,
    ) -> Change<u128> {
        let Ok(change) = update_wide::<Infallible>(self.counter, |word| {
            let (counter, terms) = self.read(word);
            let changed = step(counter, terms.period);
            Ok(changed.map_or(word, |counter| self.form.write(counter, terms, word, now)))
        });
        change
    }
}

impl<T: Fn() -> Terms + Copy, F: Form> Protocol for Fixed<'_, T, F> {
    #[inline]
    fn pause(&self) -> &Pause {
        self.pause
    }

    #[inline(always)]
    fn take(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        let before = self.load();
        let after = self.decide(before, n, keep, now)?;
        // Release: see `load`.
        if replace_wide(self.counter, before, after) {
            return Ok(Receipt::wide(Change { before, after }));
        }
        self.take_again(n, keep, now).map(Receipt::wide)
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
