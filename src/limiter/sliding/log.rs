//! A ring of the latest grants, to which one CAS both decides and appends.
//!
//! Each entry holds a running total, so the ring is sorted but for one step down, from the newest
//! entry to the oldest. Overwriting the oldest succeeds only if nobody has appended since it was
//! read. Nothing is claimed beforehand, so a suspended thread leaves nothing half done.

use alloc::boxed::Box;
use core::convert::Infallible;

use crossbeam_utils::CachePadded;

use crate::denied::Denied;
use crate::rule::{join, split};
use crate::sync::{AtomicU128, AtomicUsize, Backoff, Change, Ordering};
use crate::time::Timestamp;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// When these permits stop counting. Never earlier than in the entry before.
    pub(super) expires: Timestamp,
    /// All permits ever logged, these included. Always more than in the entry before.
    pub(super) total: u64,
}

pub(super) struct Log {
    cells: Box<[AtomicU128]>,
    /// Where the oldest entry lately was. Relaxed: any value will do, and a wrong one costs a search.
    hint: CachePadded<AtomicUsize>,
}

/// The log as it stood at one moment.
pub(super) struct View<'a> {
    log: &'a Log,
    oldest_at: usize,
    pub(super) oldest: Entry,
    pub(super) newest: Entry,
}

/// The log has moved on so far that a view of it cannot be read.
pub(super) struct Outdated;

/// Why an attempt on one view came to nothing.
pub(super) enum Halt<E = Denied> {
    Outdated,
    Refused(E),
}

impl<E> From<Outdated> for Halt<E> {
    #[inline]
    fn from(_: Outdated) -> Self {
        Self::Outdated
    }
}

impl Entry {
    #[inline]
    pub(super) fn pack(self) -> u128 {
        join(self.expires.as_nanos(), self.total)
    }

    #[inline]
    pub(super) fn unpack(word: u128) -> Self {
        let (expires, total) = split(word);
        Self { expires: Timestamp::from_nanos(expires), total }
    }
}

impl Log {
    /// A log of `len` entries, at least two, each of one permit that has expired.
    pub(super) fn new(len: usize) -> Self {
        let expired = |total| AtomicU128::new(Entry { expires: Timestamp::ZERO, total }.pack());
        let cells = (1..=len as u64).map(expired).collect();
        Self { cells, hint: CachePadded::new(AtomicUsize::new(0)) }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    /// Runs `attempt` on fresh views until it succeeds or refuses.
    #[inline]
    pub(super) fn decide<T, E>(
        &self,
        attempt: impl Fn(&View<'_>) -> Result<T, Halt<E>>,
    ) -> Result<T, E> {
        let mut backoff = Backoff::new();
        loop {
            match attempt(&self.view()) {
                Ok(value) => return Ok(value),
                Err(Halt::Refused(error)) => return Err(error),
                Err(Halt::Outdated) => backoff.pause(),
            }
        }
    }

    /// [`decide`](Log::decide) for a question that has no refusal.
    pub(super) fn inspect<T>(&self, question: impl Fn(&View<'_>) -> Result<T, Outdated>) -> T {
        let Ok(answer) = self.decide::<T, Infallible>(|view| Ok(question(view)?));
        answer
    }

    #[inline]
    fn view(&self) -> View<'_> {
        let mut oldest_at = self.hint.load(Ordering::Relaxed);
        loop {
            let newest = self.read(oldest_at + self.len() - 1);
            let oldest = self.read(oldest_at);
            if oldest.total < newest.total {
                return View { log: self, oldest_at, oldest, newest };
            }
            oldest_at = self.step_down_after(oldest_at, oldest.total);
        }
    }

    /// Gallops, since the hint is mostly one behind, but a suspended thread can store any.
    #[inline(never)]
    fn step_down_after(&self, start: usize, total: u64) -> usize {
        let (mut above, mut below) = (0, self.len());
        while above + 1 < below {
            let probe = (2 * above + 1).min(above.midpoint(below));
            if self.read(start + probe).total > total { above = probe } else { below = probe }
        }
        self.wrap(start + below)
    }

    #[inline]
    fn wrap(&self, index: usize) -> usize {
        if index >= self.len() { index - self.len() } else { index }
    }

    #[inline]
    fn read(&self, index: usize) -> Entry {
        // Acquire, with the Release in `append`: whoever sees an entry sees all earlier ones, and
        // so cannot take a permit from the lap before for the one that blocks it.
        Entry::unpack(self.cells[self.wrap(index)].load(Ordering::Acquire))
    }
}

impl View<'_> {
    /// The entry `age` places before the newest, `age` being less than the log's length.
    #[inline]
    fn back(&self, age: usize) -> Result<Entry, Outdated> {
        let entry = self.log.read(self.oldest_at + self.log.len() - 1 - age);
        if entry.total <= self.newest.total { Ok(entry) } else { Err(Outdated) }
    }

    /// Logs `n` permits, `n > 0`, unless someone else has appended. Tells the total around them.
    #[inline]
    pub(super) fn append(&self, n: u64, expires: Timestamp) -> Result<Change<u64>, Halt> {
        let total = self.newest.total.checked_add(n).ok_or(Halt::Refused(Denied::OUT_OF_RANGE))?;
        let entry = Entry { expires: self.newest.expires.max(expires), total };
        // Release: see `Log::read`.
        self.log.cells[self.oldest_at]
            .compare_exchange(
                self.oldest.pack(),
                entry.pack(),
                Ordering::Release,
                Ordering::Relaxed,
            )
            .map_err(|_| Outdated)?;
        self.log.hint.store(self.log.wrap(self.oldest_at + 1), Ordering::Relaxed);
        Ok(Change { before: self.newest.total, after: total })
    }

    /// When permit number `total` expires; or, if that is no later than `now`, some such time.
    ///
    /// The permit must be in the log. Where every grant is of `weight` permits, it takes two reads.
    #[inline]
    pub(super) fn expiry_of(
        &self,
        total: u64,
        weight: u64,
        now: Timestamp,
    ) -> Result<Timestamp, Outdated> {
        let behind = (self.newest.total - total) as usize;
        let guess = if weight == 1 { behind } else { behind / weight as usize };
        let entry = self.back(guess)?;
        if entry.total == total || (entry.total > total && entry.expires <= now) {
            return Ok(entry.expires);
        }
        self.search_expiry(total, guess, now)
    }

    #[inline(never)]
    fn search_expiry(
        &self,
        total: u64,
        guess: usize,
        now: Timestamp,
    ) -> Result<Timestamp, Outdated> {
        // The permit is in the oldest entry that reaches it, and no entry holds less than one.
        let (mut reaches, mut falls_short) = (0, (self.newest.total - total) as usize + 1);
        let mut expires = self.newest.expires;
        let mut guesses = [guess, guess + 1].into_iter();
        while reaches + 1 < falls_short && expires > now {
            let inside = guesses.find(|&age| reaches < age && age < falls_short);
            let age = inside.unwrap_or(reaches.midpoint(falls_short));
            match self.back(age)? {
                entry if entry.total >= total => (reaches, expires) = (age, entry.expires),
                _ => falls_short = age,
            }
        }
        Ok(expires)
    }

    /// The number of the last permit that has expired at `now`, if the log reaches back to it.
    pub(super) fn last_expired(&self, now: Timestamp) -> Result<Option<u64>, Outdated> {
        let (mut younger, mut age) = (0, self.log.len());
        let mut total = None;
        while younger < age {
            let probe = younger.midpoint(age);
            match self.back(probe)? {
                entry if entry.expires <= now => (age, total) = (probe, Some(entry.total)),
                _ => younger = probe + 1,
            }
        }
        Ok(total)
    }
}
