//! One key of a table as a [`Home`]. Every keyed limiter is this, with a rule of its own.

use core::cell::Cell;

use super::holds::{HoldTable, Kind};
use super::table::{
    Entry, Eviction, Hint, Key, KeyHash, Outcome, Shape, Table, TableWords, check_capacity,
};
use crate::config_error::ConfigError;
use crate::denied::{Denied, Reason};
use crate::limit::Receipt;
use crate::limiter::reservation::Undo;
use crate::limiter::token_bucket::WordBucket;
use crate::limiter::{Front, Hold, Holds, Home, Now};
use crate::rule::{Ask, Correction, Usage, YEAR, split};
use crate::sync::Change;
use crate::time::{Clock, Timestamp};

/// A rule whose state fits in a table's slot. The calls are those of a [`Home`], on that state.
pub(crate) trait KeyRule: Eviction {
    fn shape(self) -> Shape;

    /// The state of a key that has no entry. It grants no more than any that `floor` stands in for.
    fn absent(self, floor: u64) -> u128;

    fn take(self, state: u128, n: u64, keep: u64, now: Now<'_>) -> Result<u128, Denied>;

    fn usage(self, state: u128, now: Now<'_>) -> Usage;

    fn correct(self, state: u128, correction: Correction, now: Now<'_>) -> u128;

    /// The part of `take` that is worth inlining. `None` leaves the call to `take`.
    #[inline(always)]
    fn take_quickly(self, state: u128, n: u64, keep: u64, now: Timestamp) -> Quick {
        Some(self.take(state, n, keep, Now::given(now)))
    }

    /// The state after a booking, and when that is due.
    fn book(self, state: u128, ask: Ask, now: Now<'_>) -> Result<(u128, Timestamp), Denied> {
        Ok((self.take(state, ask.take, 0, now)?, now.time()))
    }

    #[inline(always)]
    fn check_zero(self) -> Result<(), Denied> {
        Ok(())
    }
}

pub(crate) type Quick = Option<Result<u128, Denied>>;

/// All that a keyed limiter keeps of its keys.
pub(crate) struct KeyTable {
    pub(crate) debts: TableWords,
    pub(crate) holds: HoldTable,
    pub(crate) capacity: usize,
    /// A table that version 1 of a file made keeps all of a key's tiers in the same slots, and names
    /// a key's holds by those slots. Other tables give each tier slots of its own.
    pub(crate) is_from_version_1: bool,
    pub(super) is_evicting: bool,
    /// The bucket that keys share when they find no room.
    pub(super) overflow: Option<WordBucket>,
}

impl KeyTable {
    /// A table on the heap, with slots for `debts` keys to owe.
    pub(super) fn new(capacity: usize, debts: fn(usize) -> usize) -> Result<Self, ConfigError> {
        check_capacity(capacity)?;
        let made =
            || Ok(Self::of(TableWords::new(debts(capacity))?, HoldTable::new(capacity)?, capacity));
        made().map_err(|error: ConfigError| error.for_size(capacity))
    }

    pub(crate) fn of(debts: TableWords, holds: HoldTable, capacity: usize) -> Self {
        Self {
            debts,
            holds,
            capacity,
            is_from_version_1: false,
            is_evicting: false,
            overflow: None,
        }
    }

    /// The key with `hash` as a limit.
    #[inline(always)]
    pub(super) fn key<'a, R: KeyRule, C: Clock>(
        &'a self,
        hash: KeyHash,
        rule: R,
        clock: &'a C,
    ) -> Front<'a, KeyHome<'a, R>, C> {
        let shape = rule.shape();
        let salt = if self.is_from_version_1 { 0 } else { super::table::spread(shape.tag) };
        let place = if shape.tag_mask == 0 { hash } else { KeyHash::new(hash.bits() << 1 ^ salt) };
        let key = self.debts.borrow(false).key(place, shape);
        let home = KeyHome { keys: self, rule, key, hash, is_evicting: self.is_evicting };
        Front { home, clock }
    }

    /// Puts a crowded-out call to the overflow bucket. A refusal tells which of the two frees first.
    #[cold]
    fn overflow<T>(
        &self,
        refusal: Denied,
        call: impl FnOnce(&WordBucket) -> Result<T, Denied>,
    ) -> Result<T, Denied> {
        let bucket = self.overflow.as_ref().filter(|_| refusal.reason() == Reason::Crowded);
        call(bucket.ok_or(refusal)?).map_err(|denied| {
            let waits = [refusal, denied].into_iter().filter_map(|denied| denied.retry_after());
            Denied::new(Reason::Crowded, waits.min())
        })
    }

    /// Undoes a take from the overflow bucket, or from the key that `key_in` finds in a receipt.
    fn undo_for<'a>(&'a self, receipt: Receipt, key_in: impl FnOnce(u128) -> Key<'a>) -> bool {
        let Some(change) = receipt.into_wide() else { return false };
        if !Key::is_named_in(change) {
            return self.overflow.as_ref().is_some_and(|bucket| bucket.undo(Receipt::wide(change)));
        }
        self.debts.borrow(false).undo(key_in(change.after), change)
    }
}

/// For the reservations of a table of plain buckets, whose receipts have room for the whole hash.
impl Undo for KeyTable {
    fn undo(&self, receipt: Receipt) -> bool {
        let hash = |named| KeyHash::new(split(named).0 << 1);
        self.undo_for(receipt, |it| {
            self.debts.borrow(false).key(hash(it), Shape::untagged(u64::BITS))
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct KeyHome<'a, R> {
    keys: &'a KeyTable,
    rule: R,
    key: Key<'a>,
    /// The same in every tier.
    hash: KeyHash,
    is_evicting: bool,
}

impl<R: KeyRule, C> Front<'_, KeyHome<'_, R>, C> {
    /// Starts to fetch the key's slots, so that the wait for them overlaps with what follows.
    #[inline(always)]
    pub(crate) fn prefetched(self) -> Self {
        self.home.key.prefetch();
        self
    }

    /// If `may_evict`, a full table makes room for this key as an evicting one does. A table with an
    /// overflow bucket was told what to do with newcomers, and goes on doing that.
    #[inline(always)]
    pub(crate) fn evicting_if(mut self, may_evict: bool) -> Self {
        self.home.is_evicting |= may_evict && self.home.keys.overflow.is_none();
        self
    }
}

impl<'a, R: KeyRule> KeyHome<'a, R> {
    pub(crate) fn ban(self, until: Timestamp, now: Timestamp) -> Result<(), Denied> {
        if until <= now {
            return Ok(());
        }
        self.keys.holds.place(self.identity(), Kind::Ban, [now; 2], |end| end.max(until))
    }

    pub(crate) fn unban(self, now: Timestamp) {
        self.keys.holds.lift(self.identity(), Kind::Ban, now);
    }

    #[inline(always)]
    fn table(self) -> Table<'a> {
        self.keys.debts.borrow(self.is_evicting)
    }

    #[inline(always)]
    fn identity(self) -> u64 {
        if self.keys.is_from_version_1 { self.table().identity(self.key) } else { self.hash.bits() }
    }

    #[inline(always)]
    fn receipt(self, change: Change<u128>) -> Receipt {
        Receipt::wide(self.key.named(change))
    }

    /// The key's state, and the time at which to judge it.
    #[inline(always)]
    fn state_in<'n>(self, entry: Entry, now: Now<'n>) -> (u128, Now<'n>) {
        match entry {
            Entry::Present(state) => (state, now),
            Entry::Absent { floor } => {
                let is_behind = floor > self.rule.floor_at(now.time());
                (self.rule.absent(floor), if is_behind { now.read_again() } else { now })
            }
        }
    }

    #[inline(always)]
    fn update(
        self,
        hint: Hint,
        now: Now<'_>,
        step: impl Fn(u128, Now<'_>) -> Result<u128, Denied>,
    ) -> Outcome {
        self.table().update(
            self.key,
            hint,
            self.rule,
            now,
            #[inline(always)]
            |entry| {
                let (before, now) = self.state_in(entry, now);
                Ok(Change { before, after: step(before, now)? })
            },
        )
    }

    #[inline(never)]
    fn take_slowly(self, hint: Hint, n: u64, keep: u64, now: Now<'_>) -> Result<Receipt, Denied> {
        match self.update(
            hint,
            now,
            #[inline(always)]
            |state, now| self.rule.take(state, n, keep, now),
        ) {
            Ok(change) => Ok(self.receipt(change)),
            Err(denied) => self.keys.overflow(denied, |bucket| bucket.take(n, keep, now)),
        }
    }

    /// As [`state_in`](Self::state_in), with a refusal if the key has no slot and could get none.
    fn peek(self, now: Now<'_>) -> (u128, Now<'_>, Result<(), Denied>) {
        let (entry, room) = self.table().prospect(self.key, self.rule, now);
        let (state, now) = self.state_in(entry, now);
        (state, now, room)
    }

    /// Corrects a debt that has no slot, and is kept as a hold that lasts until it is paid.
    fn correct_held(self, correction: Correction, now: Now<'_>) {
        let (rule, kind) = (self.rule, Kind::Charge(self.rule.shape().tag));
        let _ = self.keys.holds.place(self.identity(), kind, [now.time(); 2], |end| {
            let owing = rule.absent(rule.floor_at(end.max(now.time())));
            rule.idle_time(self.key.entry(rule.correct(owing, correction, now)))
        });
    }
}

impl<R: KeyRule> Home for KeyHome<'_, R> {
    #[inline(always)]
    fn holds(self) -> impl Holds {
        self
    }

    #[inline(always)]
    fn take(self, n: u64, keep: u64, now: Now<'_>) -> Result<Receipt, Denied> {
        match self.table().try_update(
            self.key,
            #[inline(always)]
            |state| self.rule.take_quickly(state, n, keep, now.time()),
        ) {
            Ok(outcome) => outcome.map(|change| self.receipt(change)),
            Err(hint) => self.take_slowly(hint, n, keep, now),
        }
    }

    fn check(self, n: u64, now: Now<'_>) -> Result<(), Denied> {
        let (state, now, room) = self.peek(now);
        self.rule.take(state, n, 0, now)?;
        room.or_else(|crowded| self.keys.overflow(crowded, |bucket| bucket.check(n, now)))
    }

    #[inline(always)]
    fn check_zero(self) -> Result<(), Denied> {
        self.rule.check_zero()
    }

    fn available(self, now: Now<'_>) -> u64 {
        let (state, now, room) = self.peek(now);
        let own = self.rule.usage(state, now).remaining();
        match room {
            _ if now.time() > Timestamp::HORIZON => 0,
            Ok(()) => own,
            Err(_) => {
                self.keys.overflow.as_ref().map_or(0, |bucket| bucket.available(now).min(own))
            }
        }
    }

    fn usage(self, now: Now<'_>) -> Usage {
        let (state, now) = self.state_in(self.table().get(self.key, self.rule), now);
        self.rule.usage(state, now)
    }

    fn book(self, ask: Ask, now: Now<'_>) -> Result<Receipt, Denied> {
        let times = Cell::new((now.time(), now.time()));
        let booked = self.update(Hint::None, now, |state, now| {
            let (state, due) = self.rule.book(state, ask, now)?;
            times.set((due, now.time()));
            Ok(state)
        });
        match booked {
            Ok(change) => Ok(self.receipt(change).booked(times.get().0, times.get().1)),
            Err(denied) => self.keys.overflow(denied, |bucket| bucket.book(ask, now)),
        }
    }

    fn correct(self, correction: Correction, now: Now<'_>) -> bool {
        let (holds, kind) = (&self.keys.holds, Kind::Charge(self.rule.shape().tag));
        if holds.any_at(now.time()) && now.time() < holds.end(self.identity(), kind) {
            self.correct_held(correction, now);
        } else if let Correction::Refund(_) = correction {
            // A key without an entry owes nothing that could be refunded.
            self.table().modify(self.key, |state| Some(self.rule.correct(state, correction, now)));
        } else {
            let step = |state, now: Now<'_>| Ok(self.rule.correct(state, correction, now));
            if self.update(Hint::None, now, step).is_err() && correction != Correction::Reset {
                self.correct_held(correction, now);
                if let (Some(bucket), Correction::Charge(_)) = (&self.keys.overflow, correction) {
                    bucket.correct(correction, now);
                }
            }
        }
        // Only a single limit's `give_back` asks whether the count went down.
        false
    }

    fn undo(self, receipt: Receipt) -> bool {
        self.keys.undo_for(receipt, |_| self.key)
    }
}

impl<R: KeyRule> Holds for KeyHome<'_, R> {
    #[inline(always)]
    fn at(self, now: Timestamp) -> Option<Hold> {
        let holds = &self.keys.holds;
        if !holds.any_at(now) {
            return None;
        }
        let identity = self.identity();
        holds
            .may_hold(identity, now)
            .then(|| holds.look_up(identity, self.rule.shape().tag, now))?
    }

    fn pause_until(self, until: Timestamp, clock: &impl Clock) {
        // A pause has no timestamp. If the table runs on ticks, its clock is decades ahead, and would
        // make every hold seem over. So the clock decides only what counts as lost, and only if it is
        // near enough to the pause's end to be on its timeline.
        let (reached, clock) = (self.table().time_reached(), clock.now());
        let times = [reached, if clock <= until + YEAR { clock.max(reached) } else { reached }];
        let _ = self.keys.holds.place(self.identity(), Kind::Pause, times, |end| end.max(until));
    }

    fn end_pause(self) {
        self.keys.holds.lift(self.identity(), Kind::Pause, Timestamp::ZERO);
    }

    #[inline(always)]
    fn owner(self) -> usize {
        core::ptr::from_ref(self.keys).addr()
    }
}
