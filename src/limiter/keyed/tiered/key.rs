//! The calls on one key of a tiered table, in one tier.
//!
//! A hold must reach every later call on its key, though most calls read the key's entry alone. So a
//! key without an entry always looks for holds, and one with an entry looks if that is marked as held.
//! Whoever adds a hold then withdraws proposals for the key, and marks its entry.

use super::holds::Hold;
use super::state::State;
use super::words::{BorrowWords, TieredWords};
use crate::denied::{Denied, Reason};
use crate::limit::Receipt;
use crate::limiter::keyed::now::Now;
use crate::limiter::keyed::one_key::KeyCalls;
use crate::limiter::keyed::table::{Entry, Hint, Key, KeyHash, Outcome};
use crate::rule::{Compressed, Debt, Usage};
use crate::sync::Change;
use crate::time::Timestamp;

const UNKNOWN_TIER: Denied = Denied::new(Reason::UnknownTier, None);

pub(crate) struct TieredKey<'a, T> {
    table: &'a T,
    key: Key<'a>,
    tier: usize,
}

/// A key as one call finds it.
struct Standing {
    /// For a key without an entry, a state that is full.
    state: State,
    debt: Debt,
    /// When its last hold ends, if it is held now.
    held_until: Option<Timestamp>,
}

impl Standing {
    /// If the key is both held and short of permits, the longer refusal stands.
    fn take(&self, n: u64, keep: u64) -> Result<Compressed, Denied> {
        let verdict = self.debt.take(n, keep);
        let Some(until) = self.held_until else { return verdict };
        let held = Denied::until(Reason::Paused, until, self.debt.now());
        Err(verdict.err().map_or(held, |denied| held.or_longer(denied)))
    }
}

impl<'a, T: BorrowWords> TieredKey<'a, T> {
    #[inline]
    pub(crate) fn new(table: &'a T, hash: KeyHash, tier: usize) -> Self {
        Self { table, key: table.words().key(hash), tier }
    }

    /// A ban holds in every tier.
    pub(crate) fn ban(self, until: Timestamp, now: Timestamp) -> Result<(), Denied> {
        self.table.words().note_ban_at(now);
        self.hold(Hold::Ban, until, now)
    }

    pub(crate) fn unban(self, now: Timestamp) {
        self.lift(Hold::Ban, now);
    }

    fn hold(self, hold: Hold, until: Timestamp, now: Timestamp) -> Result<(), Denied> {
        if until <= now {
            return Ok(());
        }
        let (words, key) = self.place();
        // A pause has no timestamp. Its `now` can be a guess from a clock that is ahead of the bans.
        let bans_over_by = match hold {
            Hold::Ban => now,
            Hold::Pause => now.min(self.time_reached().max(words.time_of_bans())),
        };
        words.holds().extend(words.debts.identity(key), hold, until, now, bans_over_by)?;
        words.debts.withdraw_proposals(key);
        words.debts.modify(key, |state| Some(State(state).held_if(true).0));
        Ok(())
    }

    fn lift(self, hold: Hold, now: Timestamp) {
        let (words, key) = self.place();
        words.holds().lift(words.debts.identity(key), hold, now);
    }

    #[inline]
    fn place(self) -> (TieredWords<'a>, Key<'a>) {
        (self.table.words(), self.key)
    }

    fn standing(self, entry: Entry, now: Now<'_>) -> Result<Standing, Denied> {
        let (words, key) = self.place();
        let tier = words.tiers.get(self.tier).ok_or(UNKNOWN_TIER)?;
        let (state, floor) = match entry {
            Entry::Present(state) => (Some(State(state)), Timestamp::ZERO),
            Entry::Absent { floor } => (None, Timestamp::from_nanos(floor)),
        };
        let left = state
            .map(State::tier)
            .filter(|&left| left != self.tier)
            .and_then(|left| words.tiers.get(left));
        // A move that is stamped before the key's last grant would start to pay that off too soon.
        let mut time = if left.is_some() { now.read_again() } else { now.time() };
        // The totals are read after the time, or a rate that has been replaced could count up to it.
        let (named, paying, known_from) = loop {
            let named = tier.refill(words.clock);
            let paying = left.map_or(named, |left| left.refill(words.clock));
            let known_from = floor.max(named.since()).max(paying.since());
            match (time < known_from).then(|| now.read_again()) {
                Some(later) if later >= known_from => time = later,
                _ => break (named, paying, known_from),
            }
        };
        let counted_at = time.max(known_from);
        let may_be_held = state.is_none_or(State::is_held);
        let hold_end = may_be_held.then(|| words.hold_end(key)).flatten();
        let state = state.unwrap_or_else(|| State::new(self.tier, named.full_at(counted_at)));
        let debt =
            Debt::new(paying, state.full_at(), named, counted_at).seen_from(time, words.fastest());
        let held_until = hold_end.filter(|&end| time < end);
        Ok(Standing { state: state.held_if(hold_end.is_some()), debt, held_until })
    }

    fn peek(self, now: Now<'_>) -> Result<(Standing, Result<(), Denied>), Denied> {
        let (words, key) = self.place();
        let entry = words.debts.get(key);
        Ok((self.standing(entry, now)?, words.debts.check_room(key, entry, &words, now)))
    }

    /// Gives the key, in this tier, the total that `step` returns.
    fn change(
        self,
        entry: Entry,
        now: Now<'_>,
        step: impl Fn(&Standing) -> Result<Compressed, Denied>,
    ) -> Outcome {
        let standing = self.standing(entry, now)?;
        let after = State::new(self.tier, step(&standing)?).held_if(standing.state.is_held());
        Ok(Change { before: standing.state.0, after: after.0 })
    }

    /// `false` if there is no such tier, or the key has no slot and could get none.
    fn correct(self, now: Now<'_>, step: impl Fn(&Debt) -> Compressed) -> bool {
        let (words, key) = self.place();
        let step = |entry| self.change(entry, now, |standing| Ok(step(&standing.debt)));
        words.debts.update(key, Hint::None, &words, now, step).is_ok()
    }

    #[inline(never)]
    fn take_slowly(self, hint: Hint, n: u64, keep: u64, now: Now<'_>) -> Outcome {
        let (words, key) = self.place();
        words.debts.update(key, hint, &words, now, |entry| {
            self.try_first_take(entry, n, keep, now.time())
                .unwrap_or_else(|| self.change(entry, now, |standing| standing.take(n, keep)))
        })
    }

    /// The common case of a flood: a new key that is not held, and a call that is not stale.
    #[inline]
    fn try_first_take(self, entry: Entry, n: u64, keep: u64, now: Timestamp) -> Option<Outcome> {
        let (words, key) = self.place();
        let is_fresh = matches!(entry, Entry::Absent { floor } if floor <= now.as_nanos());
        if !is_fresh || words.hold_end(key).is_some() {
            return None;
        }
        let refill = words.tiers.get(self.tier)?.settled_refill()?;
        let (full, state) = (refill.full_at(now), |total| State::new(self.tier, total).0);
        let taken = refill.try_take(full, n, keep, now)?;
        Some(taken.map(|total| Change { before: state(full), after: state(total) }))
    }
}

impl<T: BorrowWords> KeyCalls for TieredKey<'_, T> {
    #[inline]
    fn prefetch(self) {
        self.key.prefetch();
    }

    #[inline(always)]
    fn take(self, n: u64, keep: u64, now: Now<'_>) -> Result<Receipt, Denied> {
        let (words, key) = self.place();
        let tier = words.tiers.get(self.tier).ok_or(UNKNOWN_TIER)?;
        if n == 0 {
            return Ok(Receipt::default());
        }
        let (index, time) = (self.tier, now.time());
        let tried = words.debts.try_update(
            key,
            #[inline(always)]
            move |state| {
                let state = Some(State(state)).filter(|state| state.is_plainly_in(index))?;
                let taken = tier.settled_refill()?.try_take(state.full_at(), n, keep, time)?;
                Some(taken.map(|full_at| State::new(index, full_at).0))
            },
        );
        let change = tried.unwrap_or_else(|hint| self.take_slowly(hint, n, keep, now))?;
        Ok(Receipt::wide(self.key.named(change)))
    }

    fn check(self, n: u64, now: Now<'_>) -> Result<(), Denied> {
        let (standing, room) = self.peek(now)?;
        if n == 0 { Ok(()) } else { standing.take(n, 0).and(room) }
    }

    fn available(self, now: Now<'_>) -> u64 {
        match self.peek(now) {
            Ok((Standing { debt, held_until: None, .. }, Ok(()))) => debt.available(),
            _ => 0,
        }
    }

    fn usage(self, now: Now<'_>) -> Usage {
        let (words, key) = self.place();
        let Ok(Standing { debt, held_until, .. }) = self.standing(words.debts.get(key), now) else {
            return Usage::new(0, 0, core::time::Duration::ZERO);
        };
        debt.usage()
            .with_pause(held_until.unwrap_or_default().saturating_duration_since(debt.now()))
    }

    fn undo(self, receipt: Receipt) -> bool {
        let (words, key) = self.place();
        receipt.into_wide().is_some_and(|change| words.debts.undo(key, change))
    }

    fn charge(self, n: u64, now: Now<'_>) {
        self.correct(now, |debt| debt.charge(n));
    }

    fn refund(self, n: u64, now: Timestamp) {
        let (words, key) = self.place();
        words.debts.modify(key, |state| {
            let state = State(state);
            let full_at = words.debt(state, now)?.refund(n);
            Some(State::new(state.tier(), full_at).held_if(state.is_held()).0)
        });
    }

    fn adopt(self, used: u64, now: Now<'_>) {
        self.correct(now, |debt| debt.adopt(used));
    }

    fn reset(self, now: Timestamp) {
        if self.correct(Now::given(now), Debt::cleared) {
            self.lift(Hold::Pause, now);
        }
    }

    fn pause(self, until: Timestamp, now: Timestamp) -> bool {
        self.hold(Hold::Pause, until, now).is_ok()
    }

    fn time_reached(self) -> Timestamp {
        Timestamp::from_nanos(self.table.words().debts.floor())
    }
}

impl<T> Clone for TieredKey<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for TieredKey<'_, T> {}
