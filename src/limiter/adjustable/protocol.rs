//! A token bucket whose quota can change, on borrowed words.
//!
//! There are two slots, each for an [`Era`]: a quota and what goes with it. The bucket's word names
//! the one in force. A setter fills the other, and then converts the state and switches slots in one
//! CAS. Until that CAS it has changed nothing that a caller uses, so it may stop anywhere.

use core::convert::Infallible;

use super::era::{Era, Slot};
use super::keeper::Keeper;
use crate::denied::Denied;
use crate::limit::Receipt;
use crate::limiter::reservation::Undo;
use crate::limiter::{Claims, Holds, Home, Now, Pause};
use crate::rule::{Correction, Gcra, Quota, Usage, join, split};
use crate::sync::{
    AtomicU64, AtomicU128, Backoff, Change, Ordering, fence, load_by_low, replace_wide, spin_loop,
};
use crate::time::Timestamp;

/// All of a bucket's state. The layout is part of the format of a `HostLimiter`'s file.
#[repr(C)]
pub(crate) struct BucketWords {
    /// A [`Word`].
    word: AtomicU128,
    /// The changes that have begun. While it stands still, no slot that the word has
    /// named is written.
    changes: AtomicU64,
    pub(crate) pause: Pause,
    slots: [Slot; 2],
}

impl BucketWords {
    /// A full bucket.
    pub(crate) fn new(quota: Quota) -> Self {
        Self {
            word: AtomicU128::new(0),
            changes: AtomicU64::new(0),
            pause: Pause::new(),
            slots: core::array::from_fn(|_| Slot::new(Era::first(quota, Timestamp::ZERO))),
        }
    }

    /// Whether the slot in force holds a quota that could have been set.
    #[cfg(feature = "host")]
    pub(crate) fn check_quota(&self) -> Result<(), crate::ConfigError> {
        loop {
            let (changes, word) = self.load();
            let quota = self.slots[word.slot()].read(&Default::default()).checked_quota();
            if self.still_at(changes) {
                return quota.map(drop);
            }
        }
    }

    /// The count of changes, and a word that is at least as new as the change before the last.
    #[inline(always)]
    fn load(&self) -> (u64, Word) {
        let changes = self.changes.load(Ordering::Acquire);
        // Acquire, with the setter's CAS: the slot is as new as the word.
        (changes, Word::unpack(load_by_low(&self.word)))
    }

    /// Whether no change has begun since [`load`](BucketWords::load), so that what was read is whole.
    #[inline(always)]
    fn still_at(&self, changes: u64) -> bool {
        // Acquire: see `begin_era`.
        fence(Ordering::Acquire);
        self.changes.load(Ordering::Relaxed) == changes
    }
}

/// The high half is `state`, and the low half `mark`.
#[derive(Clone, Copy)]
struct Word {
    /// The tick at which the bucket is full again, under the quota in force.
    state: u64,
    /// The era's origin, plus twice the latest time that has counted. The low bit names the slot.
    ///
    /// A change stamped before that time would give it a second rate. Each change adds one to the
    /// mark and nothing lowers it: a reset moves the origin instead. So a word comes back under
    /// another quota only if the mark goes all the way round, by 292 years to the nanosecond.
    mark: u64,
}

impl Word {
    #[inline]
    fn pack(self) -> u128 {
        join(self.state, self.mark)
    }

    #[inline]
    fn unpack(word: u128) -> Self {
        let (state, mark) = split(word);
        Self { state, mark }
    }

    #[inline]
    fn slot(self) -> usize {
        (self.mark & 1) as usize
    }

    /// The same word once the time up to `now` has counted.
    #[inline]
    fn reaching(self, now: Timestamp, origin: u64) -> Self {
        let doubled =
            self.mark.wrapping_sub(origin).max(2 * now.min(Timestamp::HORIZON).as_nanos());
        Self { mark: origin.wrapping_add(doubled), ..self }
    }

    fn latest(self, origin: u64) -> Timestamp {
        Timestamp::from_nanos(self.mark.wrapping_sub(origin) / 2).min(Timestamp::HORIZON)
    }
}

/// A word with all that it was written under.
struct Snapshot {
    word: Word,
    era: Era,
    rule: Gcra,
}

impl Snapshot {
    fn take(&self, n: u64, keep: u64, now: Timestamp) -> Result<u64, Denied> {
        self.era.take(&self.rule, self.word.state, n, keep, now)
    }
}

/// The tick, if any, that `rule` refills too much between two times by rounding both down.
///
/// Under one rule that evens out. Left in place at each change, it would add up.
fn unearned_ticks(rule: &Gcra, from: Timestamp, to: Timestamp) -> u64 {
    let ticks = |from, to| rule.drained(to) - rule.drained(from);
    let length = to.saturating_duration_since(from);
    ticks(from.min(to), to) - ticks(Timestamp::ZERO, Timestamp::ZERO + length)
}

/// The protocol. `keeper` must serve these `words` alone.
#[derive(Clone, Copy)]
pub(crate) struct Bucket<'a, R> {
    pub(crate) words: &'a BucketWords,
    pub(crate) keeper: R,
}

impl<R: Keeper> Bucket<'_, R> {
    pub(crate) fn quota(self) -> Quota {
        self.snapshot().era.quota()
    }

    /// Carries the used permits over to `quota`. For one setter at a time.
    pub(crate) fn set_quota(self, quota: Quota, now: Timestamp) {
        // A change would make calls stale that are stamped before it.
        if quota == self.quota() {
            return;
        }
        let (new, first) = (Gcra::new(quota), Era::first(quota, now));
        self.begin_era(|&Snapshot { word, era, rule }| {
            let mut next = first;
            next.began = word.reaching(now, era.origin).latest(era.origin);
            next.fastest_rate = first.fastest_rate.max(era.fastest_rate);
            let mut state = word.state.saturating_add(unearned_ticks(&rule, era.began, next.began));
            (state, next.aside) = era.aside.carry_over(state, [&rule, &new], next.began);
            (state, next)
        });
    }

    /// Makes the bucket full at `now`, whatever times have counted. For one setter at a time.
    fn reset(self, now: Timestamp) {
        // No later than the last change or grant, so that the reset itself makes no call stale.
        self.begin_era(|&Snapshot { word, era, rule }| {
            let began = now.min(word.latest(era.origin));
            (rule.correct(word.state, Correction::Reset, now), Era::first(era.quota(), began))
        });
    }

    /// Puts the state and the era that `next` gives in force. The era's origin is filled in here.
    fn begin_era(self, next: impl Fn(&Snapshot) -> (u64, Era)) {
        // Release, with the Acquire in `load`: who sees this count sees the last setter's word.
        self.words.changes.fetch_add(1, Ordering::Release);
        // Release, with the fence in `still_at`: who sees any of the slot below sees this count.
        fence(Ordering::Release);
        loop {
            // Relaxed: the CAS checks it, and the setters' lock orders the slots.
            let word = Word::unpack(self.words.word.load(Ordering::Relaxed));
            let era = self.era(word.slot());
            let before = Snapshot { word, era, rule: Gcra::new(era.quota()) };
            let (state, mut era) = next(&before);
            let mark = before.word.reaching(era.began, before.era.origin).mark.wrapping_add(1);
            era.origin = mark.wrapping_sub(2 * era.began.as_nanos());
            let after = Word { state, mark };
            self.words.slots[word.slot() ^ 1].write(&self.keeper.asides()[word.slot() ^ 1], era);
            self.keeper.prepare(word.slot() ^ 1, era.quota());
            if self.swap(before.word, after) {
                return;
            }
        }
    }

    fn era(self, slot: usize) -> Era {
        self.words.slots[slot].read(&self.keeper.asides()[slot])
    }

    /// It starts again only when another change has begun, and never waits for one to end.
    fn snapshot(self) -> Snapshot {
        loop {
            let (changes, word) = self.words.load();
            let era = self.era(word.slot());
            let known = self.keeper.rule(word.slot(), changes);
            if self.words.still_at(changes) {
                let rule = known.unwrap_or_else(|| {
                    let rule = Gcra::new(era.quota());
                    self.keeper.remember(word.slot(), changes, rule);
                    rule
                });
                return Snapshot { word, era, rule };
            }
            spin_loop();
        }
    }

    /// Release: see `load`.
    #[inline(always)]
    fn swap(self, before: Word, after: Word) -> bool {
        replace_wide(&self.words.word, before.pack(), after.pack())
    }

    /// Stores `state` in place of `before`'s. `None` is a lost race.
    #[inline(always)]
    fn commit(self, before: Word, state: u64, now: Timestamp, origin: u64) -> Option<Change<u128>> {
        let reached = before.reaching(now, origin);
        let after = Word { state, ..reached };
        // An undo must leave the mark where it is.
        let change = Change { before: reached.pack(), after: after.pack() };
        self.swap(before, after).then_some(change)
    }

    /// Applies `step`, which counts the time up to `now`.
    fn update<E>(
        self,
        now: Timestamp,
        mut backoff: Backoff,
        step: impl Fn(&Snapshot) -> Result<u64, E>,
    ) -> Result<Change<u128>, E> {
        loop {
            let before = self.snapshot();
            if let Some(change) = self.commit(before.word, step(&before)?, now, before.era.origin) {
                return Ok(change);
            }
            backoff.pause();
        }
    }

    /// A word, its era's origin and its rule, for the common call: one that is stamped within the
    /// era, and whose rule is known.
    #[inline(always)]
    fn quick_snapshot(self, now: Timestamp) -> Option<(Word, u64, Gcra)> {
        let (changes, word) = self.words.load();
        let (origin, began) = self.words.slots[word.slot()].read_start();
        let rule = self.keeper.rule(word.slot(), changes)?;
        (now >= began && self.words.still_at(changes)).then_some((word, origin, rule))
    }

    /// Out of line: around a loop, the rule does not fit in the registers.
    #[cold]
    #[inline(never)]
    fn take_slowly(
        self,
        n: u64,
        keep: u64,
        now: Timestamp,
        lost: bool,
    ) -> Result<Change<u128>, Denied> {
        let mut backoff = Backoff::new();
        if lost {
            backoff.pause();
        }
        self.update(now, backoff, |seen| seen.take(n, keep, now))
    }
}

impl<R: Keeper> Home for Bucket<'_, R> {
    #[inline(always)]
    fn holds(self) -> impl Holds {
        &self.words.pause
    }

    #[inline(always)]
    fn claims(&self) -> Claims<'_> {
        Claims::of_limit(self.keeper.claim())
    }

    #[inline(always)]
    fn take(self, n: u64, keep: u64, now: Now<'_>) -> Result<Receipt, Denied> {
        let (now, mut lost) = (now.time(), false);
        if let Some((word, origin, rule)) = self.quick_snapshot(now) {
            let state = rule.take(word.state, n, keep, now)?;
            if let Some(change) = self.commit(word, state, now, origin) {
                return Ok(Receipt::wide(change));
            }
            lost = true;
        }
        self.take_slowly(n, keep, now, lost).map(Receipt::wide)
    }

    #[inline]
    fn check(self, n: u64, now: Now<'_>) -> Result<(), Denied> {
        match self.quick_snapshot(now.time()) {
            Some((word, _, rule)) => rule.take(word.state, n, 0, now.time()),
            None => self.snapshot().take(n, 0, now.time()),
        }
        .map(drop)
    }

    fn usage(self, now: Now<'_>) -> Usage {
        let (Snapshot { word, era, rule }, now) = (self.snapshot(), now.time());
        let usage = rule.usage(word.state, now.max(era.began));
        let used = usage.used().max(rule.burst() - era.available(&rule, word.state, now));
        let aside = era.aside.permits_at(&rule, word.state, now.max(era.began));
        let early = era.began.saturating_duration_since(now);
        Usage::new(used.saturating_add(aside), rule.burst(), usage.reset_after() + early)
    }

    /// One that is stamped before the last change of quota counts at that change.
    fn correct(self, correction: Correction, now: Now<'_>) -> bool {
        let now = now.time();
        // Without the setters' lock, the word alone is reset. That leaves only a change of quota that
        // was stamped ahead unmended.
        if correction == Correction::Reset && self.keeper.as_only_setter(|| self.reset(now)) {
            return true;
        }
        // A refund draws on no refill, so its time need not hold back a change of quota.
        let draws = matches!(correction, Correction::Charge(_) | Correction::Adopt(_));
        let counts_until = if draws { now } else { Timestamp::ZERO };
        let Ok(change) = self.update::<Infallible>(counts_until, Backoff::new(), |seen| {
            Ok(seen.era.aside.correct(
                &seen.rule,
                seen.word.state,
                correction,
                now.max(seen.era.began),
            ))
        });
        change.after < change.before
    }

    fn undo(self, receipt: Receipt) -> bool {
        self.words.word.undo(receipt)
    }
}
