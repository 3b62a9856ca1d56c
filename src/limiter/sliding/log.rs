//! A ring of the latest grants, to which one CAS both decides and appends.
//!
//! Each entry holds a running total, so the ring is sorted but for one step down, from the newest
//! entry to the oldest. Overwriting the oldest succeeds only if nobody has appended since it was
//! read. Nothing is claimed beforehand, so a suspended thread leaves nothing half done.
//!
//! # Invariants
//! - Each entry states a fact: once it has expired, at most `newest.total - total` permits count.
//!   A fact stays true, so a reader that sees an old value of a cell only grants less.
//! - Totals rise strictly from the oldest entry to the newest, so `len` entries reach back at least
//!   `len - 1` permits.
//! - Stamps do not fall from one entry to the next, unless a reset or a removal is unfinished. The
//!   searches count on that to find the best fact, but not to find a true one.
//! - Until a cell is overwritten, its stamp can only fall and its total only rise.

use crate::denied::{Denied, Reason};
use crate::rule::{join, split};
use crate::sync::{AtomicU64, AtomicU128, Backoff, Change, Ordering, load_by_low, replace_wide};
use crate::time::Timestamp;

/// The answer of a log whose cells are not sorted, which only a damaged file can cause.
pub(super) const DAMAGED: Denied = Denied::new(Reason::Unavailable, None);

/// When permits were granted: the time plus one, or zero for permits that count at no time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp(pub(super) u64);

impl Stamp {
    pub(super) const NEVER: Self = Self(0);

    #[inline]
    pub(super) fn of(time: Timestamp) -> Self {
        Self(time.as_nanos().saturating_add(1))
    }

    /// The latest stamp that has expired at `now`, if a grant counts for `span` nanoseconds.
    #[inline]
    pub(super) fn expired_at(now: Timestamp, span: u64) -> Self {
        Self(now.as_nanos().checked_sub(span).map_or(0, |granted| granted + 1))
    }

    /// When a grant with this stamp stops counting.
    #[inline]
    pub(super) fn expiry(self, span: u64) -> Timestamp {
        Timestamp::from_nanos(self.0.checked_sub(1).map_or(0, |time| time.saturating_add(span)))
    }

    pub(super) fn time(self) -> Timestamp {
        self.expiry(0)
    }
}

/// The high half of a cell is `stamp`, and the low half `total`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) stamp: Stamp,
    /// All permits ever logged, these included.
    pub(super) total: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Log<'a> {
    /// At least two.
    pub(crate) cells: &'a [AtomicU128],
    /// Where the oldest entry lately was. Relaxed: any value will do, and a wrong one costs a search.
    pub(crate) hint: &'a AtomicU64,
}

/// The log as it stood at one moment.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    log: Log<'a>,
    oldest_at: usize,
    pub(super) oldest: Entry,
    pub(super) newest: Entry,
}

/// A cell that was taken for the oldest and is not.
pub(super) struct Miss {
    index: usize,
    total: u64,
}

/// The log has moved on so far that a view of it cannot be read.
pub(super) struct Outdated;

/// Why an attempt on one view came to nothing.
pub(super) enum Halt {
    Outdated,
    Refused(Denied),
}

impl From<Outdated> for Halt {
    #[inline]
    fn from(_: Outdated) -> Self {
        Self::Outdated
    }
}

impl Entry {
    #[inline]
    fn pack(self) -> u128 {
        join(self.stamp.0, self.total)
    }

    #[inline]
    fn unpack(word: u128) -> Self {
        let (stamp, total) = split(word);
        Self { stamp: Stamp(stamp), total }
    }
}

/// Tells a damaged log from a busy one. An attempt on a sound log fails only because of another's
/// write, and appends move the hint. On a damaged one it can fail for ever while nothing moves.
struct Patience {
    hint: u64,
    stalls: u32,
}

impl Patience {
    const MAX_STALLS: u32 = 256;
    const NEW: Self = Self { hint: 0, stalls: 0 };

    /// Counts a failed attempt.
    #[inline]
    fn spend(&mut self, log: Log<'_>) -> Result<(), Denied> {
        let hint = log.hint.load(Ordering::Relaxed);
        *self = Self { hint, stalls: if hint == self.hint { self.stalls + 1 } else { 0 } };
        if self.stalls < Self::MAX_STALLS { Ok(()) } else { Err(DAMAGED) }
    }
}

impl<'a> Log<'a> {
    /// What the cell at `index` of an empty log holds: one permit that never counted.
    pub(crate) fn empty_cell(index: usize) -> AtomicU128 {
        AtomicU128::new(Entry { stamp: Stamp::NEVER, total: index as u64 + 1 }.pack())
    }

    #[inline]
    fn len(self) -> usize {
        self.cells.len()
    }

    /// Runs `attempt` on fresh views until it succeeds or refuses.
    pub(super) fn decide<T>(
        self,
        attempt: impl Fn(View<'a>) -> Result<T, Halt>,
    ) -> Result<T, Denied> {
        let (mut backoff, mut patience) = (Backoff::new(), Patience::NEW);
        loop {
            let view = self.hinted_view().or_else(|miss| self.search_view(miss))?;
            match attempt(view) {
                Ok(value) => return Ok(value),
                Err(Halt::Refused(denied)) => return Err(denied),
                Err(Halt::Outdated) => patience.spend(self)?,
            }
            backoff.pause();
        }
    }

    /// The view, if the hint is right.
    #[inline(always)]
    pub(super) fn hinted_view(self) -> Result<View<'a>, Miss> {
        self.view_from((self.hint.load(Ordering::Relaxed) as usize).min(self.len() - 1))
    }

    #[inline(always)]
    fn view_from(self, oldest_at: usize) -> Result<View<'a>, Miss> {
        let newest = self.read(oldest_at + self.len() - 1);
        let oldest = self.read(oldest_at);
        if oldest.total < newest.total {
            Ok(View { log: self, oldest_at, oldest, newest })
        } else {
            Err(Miss { index: oldest_at, total: oldest.total })
        }
    }

    #[inline(never)]
    fn search_view(self, mut miss: Miss) -> Result<View<'a>, Denied> {
        let mut patience = Patience::NEW;
        loop {
            match self.view_from(self.step_down_after(miss.index, miss.total)) {
                Ok(view) => return Ok(view),
                Err(next) => miss = next,
            }
            patience.spend(self)?;
        }
    }

    /// Gallops, since the hint is mostly one behind, but a suspended thread can store any.
    fn step_down_after(self, start: usize, total: u64) -> usize {
        let (mut above, mut below) = (0, self.len());
        while above + 1 < below {
            let probe = (2 * above + 1).min(above.midpoint(below));
            if self.read(start + probe).total > total { above = probe } else { below = probe }
        }
        self.wrap(start + below)
    }

    #[inline]
    fn wrap(self, index: usize) -> usize {
        if index >= self.len() { index - self.len() } else { index }
    }

    #[inline(always)]
    fn read(self, index: usize) -> Entry {
        // Acquire, with the Release in `replace`: whoever sees an entry sees all earlier ones, and
        // so cannot take a permit from the lap before for the one that blocks it.
        Entry::unpack(load_by_low(&self.cells[self.wrap(index)]))
    }

    #[inline(always)]
    fn replace(self, index: usize, old: Entry, new: Entry) -> Result<(), Outdated> {
        // Release: see `read`.
        replace_wide(&self.cells[self.wrap(index)], old.pack(), new.pack())
            .then_some(())
            .ok_or(Outdated)
    }
}

impl View<'_> {
    pub(super) fn len(&self) -> usize {
        self.log.len()
    }

    #[inline]
    fn index_of(&self, age: usize) -> usize {
        self.oldest_at + self.log.len() - 1 - age
    }

    /// The entry `age` places before the newest, `age` being less than the log's length.
    #[inline(always)]
    pub(super) fn back(&self, age: usize) -> Result<Entry, Outdated> {
        let entry = self.log.read(self.index_of(age));
        if entry.total <= self.newest.total { Ok(entry) } else { Err(Outdated) }
    }

    /// Puts a stronger fact in place of `old`, the entry at `age`, unless that has changed.
    pub(super) fn strengthen(&self, age: usize, old: Entry, new: Entry) -> Result<(), Outdated> {
        if new == old { Ok(()) } else { self.log.replace(self.index_of(age), old, new) }
    }

    /// Logs `n` permits, `n > 0`, unless someone else has appended. Tells the total around them.
    #[inline(always)]
    pub(super) fn append(&self, n: u64, stamp: Stamp) -> Result<Change<u64>, Halt> {
        let total = self.newest.total.checked_add(n).ok_or(Halt::Refused(Denied::OUT_OF_RANGE))?;
        self.log.replace(self.oldest_at, self.oldest, Entry { stamp, total })?;
        self.log.hint.store(self.log.wrap(self.oldest_at + 1) as u64, Ordering::Relaxed);
        Ok(Change { before: self.newest.total, after: total })
    }

    /// The stamp of the permit that has `behind` later ones; or, if that is no later than `expired`,
    /// some such stamp.
    ///
    /// `behind` is less than the log's length. Where every grant is of `weight` permits, it takes
    /// two reads.
    #[inline(always)]
    pub(super) fn stamp_of(
        &self,
        behind: u64,
        weight: u64,
        expired: Stamp,
    ) -> Result<Stamp, Outdated> {
        let total = self.newest.total.saturating_sub(behind);
        let guess = if weight == 1 { behind as usize } else { behind as usize / weight as usize };
        let entry = self.back(guess)?;
        if entry.total == total || (entry.total > total && entry.stamp <= expired) {
            return Ok(entry.stamp);
        }
        self.search_stamp(total, guess, expired)
    }

    #[inline(never)]
    fn search_stamp(self, total: u64, guess: usize, expired: Stamp) -> Result<Stamp, Outdated> {
        // The permit is in the oldest entry that reaches it, and no entry holds less than one.
        let (mut reaches, mut falls_short) = (0, (self.newest.total - total) as usize + 1);
        let mut stamp = self.newest.stamp;
        let mut guesses = [guess, guess + 1].into_iter();
        while reaches + 1 < falls_short && stamp > expired {
            let inside = guesses.find(|&age| reaches < age && age < falls_short);
            let age = inside.unwrap_or(reaches.midpoint(falls_short));
            match self.back(age)? {
                entry if entry.total >= total => (reaches, stamp) = (age, entry.stamp),
                _ => falls_short = age,
            }
        }
        Ok(stamp)
    }

    /// The age and the total of the newest entry whose stamp `is_old`, if the log reaches back to it.
    pub(super) fn newest_where(
        &self,
        is_old: impl Fn(Stamp) -> bool,
    ) -> Result<Option<(usize, u64)>, Outdated> {
        let (mut younger, mut age) = (0, self.log.len());
        let mut found = None;
        while younger < age {
            let probe = younger.midpoint(age);
            match self.back(probe)? {
                entry if is_old(entry.stamp) => (age, found) = (probe, Some((probe, entry.total))),
                _ => younger = probe + 1,
            }
        }
        Ok(found)
    }

    /// The number of the last permit whose stamp is at most `expired`, if the log reaches back to it.
    pub(super) fn last_expired(&self, expired: Stamp) -> Result<Option<u64>, Outdated> {
        Ok(self.newest_where(|stamp| stamp <= expired)?.map(|(_, total)| total))
    }
}
