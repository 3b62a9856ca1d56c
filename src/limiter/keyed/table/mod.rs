//! A fixed table from keys to states, on borrowed words, which forgets a key once it is idle.
//!
//! Every change to a key that has an entry is one CAS on its [slot](slot). Two rules cover the rest.
//!
//! **A stale call must not find an evicted key fresh.** So the *floor* is raised over a state before
//! it is evicted, and a key without an entry starts from the floor.
//!
//! **A key must not have two entries.** So a new key is inserted in two steps:
//! 1. A caller puts a *proposal* for the key in a free slot.
//! 2. Any caller that wants the key, not only that one, looks through the key's other slots. If it
//!    finds an entry, or a proposal at a lower address, it withdraws this one. Otherwise it withdraws
//!    all the others, and turns this one into the entry that its own call makes.
//!
//! Of two proposals, whoever completes the later one has seen the earlier, so at most one becomes
//! an entry. No rival withdraws the lowest, so some caller gets through. A proposal belongs to
//! nobody, so a caller that is suspended or killed ties nothing up: when slots run out, another key
//! takes its slot.

mod lines;
mod slot;
mod vacancy;

pub(crate) use lines::{Key, LinePair, scale, spread};
use lines::{Lines, Seen};
use slot::{EMPTY, is_entry, is_proposal};
pub(crate) use slot::{KeyHash, MAX_STATE_BITS, Shape};
pub(crate) use vacancy::Eviction;
use vacancy::{Candidates, Vacancy};

use crate::config_error::ConfigError;
use crate::denied::{Denied, Reason};
use crate::limiter::Now;
use crate::memory::{prefer_huge_pages, try_vec};
use crate::slab::Slab;
use crate::sync::{AtomicU64, Backoff, Change, Ordering, fence, fence_after_replace};
use crate::time::Timestamp;

const MAX_CAPACITY: usize = 1 << 28;

pub(crate) fn check_capacity(capacity: usize) -> Result<(), ConfigError> {
    ConfigError::check_size("capacity", capacity, MAX_CAPACITY)
}

/// Several, so that threads that insert different keys seldom meet on one.
const TICKET_COUNTERS: usize = if cfg!(penstock_loom) { 1 } else { 8 };

/// The words of a table besides its slots. All zero is a new table, here and in the slots.
#[derive(Default)]
#[repr(C)]
pub(crate) struct TableHeader {
    /// It only grows. What it means is up to the [`Eviction`].
    floor: OwnLine<1>,
    /// Each has a counter of tickets, and then the latest time at which an insertion has drawn one.
    /// Relaxed: a ticket only has to be new, and the time only guides which key is evicted.
    tickets: [OwnLine<2>; TICKET_COUNTERS],
}

#[repr(C, align(64))]
struct OwnLine<const N: usize>([AtomicU64; N]);

impl<const N: usize> Default for OwnLine<N> {
    fn default() -> Self {
        Self([0; N].map(AtomicU64::new))
    }
}

/// The memory of a table: one header, and [`LinePair::count_for`] a capacity of pairs.
pub(crate) struct TableWords {
    pub(crate) header: Slab<TableHeader>,
    pub(crate) pairs: Slab<LinePair>,
}

impl TableWords {
    /// Two slots for each key. They are all written here, so that no call takes a page fault.
    pub(crate) fn new(capacity: usize) -> Result<Self, ConfigError> {
        let count = LinePair::count_for(capacity);
        let mut pairs = try_vec("capacity", count)?;
        prefer_huge_pages(pairs.spare_capacity_mut());
        pairs.resize_with(count, LinePair::default);
        Ok(Self { header: Slab::zeroed("capacity", 1)?, pairs: pairs.into() })
    }

    /// With `is_evicting`, a newcomer may take the slot of a key that still owes.
    #[inline(always)]
    pub(crate) fn borrow(&self, is_evicting: bool) -> Table<'_> {
        Table { header: &self.header, lines: Lines(&self.pairs), is_evicting }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    header: &'a Slab<TableHeader>,
    lines: Lines<'a>,
    is_evicting: bool,
}

/// What a table knows of a key.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    Present(u128),
    Absent { floor: u64 },
}

/// What [`Table::update`] may assume for its first try.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hint {
    None,
    /// This call has just looked, and found no entry.
    Absent,
}

/// A key's state before and after a call. If the two are equal, nothing is written.
pub(crate) type Outcome = Result<Change<u128>, Denied>;

impl<'a> Table<'a> {
    /// The width of the state and the place of the tag must be the same in every call on one table.
    #[inline]
    pub(crate) fn key(self, hash: KeyHash, shape: Shape) -> Key<'a> {
        self.lines.key(hash, shape)
    }

    /// A hash that is the same for all keys that would share a line and a fingerprint with `key`.
    pub(crate) fn identity(self, key: Key<'a>) -> u64 {
        let [home, _, other, _] = self.lines.choices(key);
        spread(spread(key.fingerprint.leading_bits()) ^ (home.min(other) / 2) as u64)
    }

    /// It writes nothing.
    pub(crate) fn get(self, key: Key<'a>, eviction: impl Eviction) -> Entry {
        self.find(key)
            .map_or_else(|| self.absent(key, eviction), |(_, state)| Entry::Present(state))
    }

    /// One try at the common case: a key that has an entry, which `step` can judge unaided.
    #[inline(always)]
    pub(crate) fn try_update(
        self,
        key: Key<'a>,
        step: impl FnOnce(u128) -> Option<Result<u128, Denied>>,
    ) -> Result<Outcome, Hint> {
        let slot = self.lines.look_up(key).ok_or(Hint::Absent)?;
        let word = slot.unchecked_word();
        let before = key.fingerprint.state_in(word).ok_or(Hint::None)?;
        match step(before).ok_or(Hint::None)? {
            Ok(after) if slot.replace(word, key.fingerprint.entry(after)) => {
                Ok(Ok(Change { before, after }))
            }
            Err(denied) if slot.still_has(word) => Ok(Err(denied)),
            _ => Err(Hint::None),
        }
    }

    /// Applies `step` to the key, and gives the key a slot if it needs one.
    #[inline(always)]
    pub(crate) fn update(
        self,
        key: Key<'a>,
        hint: Hint,
        eviction: impl Eviction,
        now: Now<'_>,
        step: impl Fn(Entry) -> Outcome,
    ) -> Outcome {
        // Only once, or two keys could take the last slot from each other for ever.
        let mut may_displace = true;
        let inserted = (hint == Hint::Absent).then(
            #[inline(always)]
            || self.insert(key, eviction, now, &mut may_displace, &step),
        );
        inserted
            .flatten()
            .unwrap_or_else(|| self.update_until_done(key, eviction, now, may_displace, &step))
    }

    #[inline(never)]
    fn update_until_done(
        self,
        key: Key<'a>,
        eviction: impl Eviction,
        now: Now<'_>,
        mut may_displace: bool,
        step: &impl Fn(Entry) -> Outcome,
    ) -> Outcome {
        let mut backoff = Backoff::new();
        loop {
            let attempt = match self.entry_or_proposal(key) {
                None => self.insert(key, eviction, now, &mut may_displace, step),
                Some(seen) => match key.fingerprint.state_in(seen.word) {
                    Some(state) => Self::apply(key, seen, step(Entry::Present(state))),
                    None => self.complete(key, seen, eviction, step),
                },
            };
            match attempt {
                Some(outcome) => return outcome,
                None => backoff.pause(),
            }
        }
    }

    /// Replaces the key's state with `step(state)`, if it has an entry and `step` agrees.
    pub(crate) fn modify(self, key: Key<'a>, step: impl Fn(u128) -> Option<u128>) -> bool {
        loop {
            let Some((seen, state)) = self.find(key) else { return false };
            let Some(after) = step(state) else { return false };
            if after == state || seen.slot.replace(seen.word, key.fingerprint.entry(after)) {
                return true;
            }
        }
    }

    /// Reverses a [named](Key::named) change, if the key's entry is still as that left it.
    pub(crate) fn undo(self, key: Key<'a>, change: Change<u128>) -> bool {
        let is_as_left = |state| key.fingerprint.entry(state) == change.after;
        self.modify(key, |state| {
            key.fingerprint.state_in(change.before).filter(|_| is_as_left(state))
        })
    }

    /// What an update would find of the key, and whether it has a slot or could get one. It writes nothing.
    pub(crate) fn prospect(
        self,
        key: Key<'a>,
        eviction: impl Eviction,
        now: Now<'_>,
    ) -> (Entry, Result<(), Denied>) {
        let entry = self.get(key, eviction);
        let Entry::Absent { floor } = entry else { return (entry, Ok(())) };
        let vacancy = self.vacancy(key, eviction, now, &mut true);
        let raised = vacancy.as_ref().map_or(0, |vacancy| self.floor_after(vacancy, key, eviction));
        (Entry::Absent { floor: floor.max(raised) }, vacancy.map(drop))
    }

    /// How many entries are not idle at `now`. It reads the whole table.
    pub(crate) fn occupancy(self, eviction: impl Eviction, now: Timestamp) -> usize {
        let idle = eviction.floor_at(now);
        self.entries().filter(|&entry| eviction.floor_of(entry) > idle).count()
    }

    /// The word of every slot that holds an entry.
    pub(crate) fn entries(self) -> impl Iterator<Item = u128> {
        self.slots().map(|seen| seen.word).filter(|&word| is_entry(word))
    }

    /// Replaces each entry for which `step` has another word, with one CAS each, while others call.
    pub(crate) fn rewrite_all(self, mut step: impl FnMut(u128) -> Option<u128>) {
        for Seen { slot, mut word } in self.slots() {
            while is_entry(word) && step(word).is_some_and(|after| !slot.replace(word, after)) {
                word = slot.word();
            }
        }
    }

    /// A time that has surely come, since a key was inserted at it.
    pub(crate) fn time_reached(self) -> Timestamp {
        let times = self.header[0].tickets.iter().map(|line| line.0[1].load(Ordering::Relaxed));
        Timestamp::from_nanos(times.max().unwrap_or(0))
    }

    fn slots(self) -> impl Iterator<Item = Seen<'a>> {
        (0..2 * self.lines.0.len()).flat_map(move |number| self.lines.read(number))
    }

    /// The word that holds the floor for entries like `entry`.
    #[inline]
    fn floor_word(self, entry: u128, eviction: &'a impl Eviction) -> &'a AtomicU64 {
        eviction.own_floor(entry).unwrap_or(&self.header[0].floor.0[0])
    }

    /// What taking `vacancy` raises the key's own floor to.
    #[inline]
    fn floor_after(self, vacancy: &Vacancy<'_>, key: Key<'_>, eviction: impl Eviction) -> u64 {
        let [own, other] =
            [key.entry(0), vacancy.seen.word].map(|it| self.floor_word(it, &eviction));
        vacancy.floor.filter(|_| core::ptr::eq(own, other)).unwrap_or(0)
    }

    #[inline]
    fn absent(self, key: Key<'a>, eviction: impl Eviction) -> Entry {
        // Acquire, with the Release of the CAS that evicts: whoever has seen that a key is gone sees
        // the floor that was raised over it.
        fence(Ordering::Acquire);
        let own = eviction.own_floor(key.entry(0)).map_or(0, |floor| floor.load(Ordering::Relaxed));
        Entry::Absent { floor: own.max(self.header[0].floor.0[0].load(Ordering::Relaxed)) }
    }

    fn entry_or_proposal(self, key: Key<'a>) -> Option<Seen<'a>> {
        // An entry is less than any proposal.
        self.lines.holding(key).min_by_key(|seen| seen.word)
    }

    fn find(self, key: Key<'a>) -> Option<(Seen<'a>, u128)> {
        self.lines.holding(key).find_map(|seen| Some((seen, key.fingerprint.state_in(seen.word)?)))
    }

    /// Writes an outcome over the word that it was made from. `None` is a lost race, here and below.
    #[inline]
    fn apply(key: Key<'a>, Seen { slot, word }: Seen<'_>, outcome: Outcome) -> Option<Outcome> {
        let Some(state) = new_state(&outcome) else { return Some(outcome) };
        slot.replace(word, key.fingerprint.entry(state)).then_some(outcome)
    }

    #[inline(always)]
    fn insert(
        self,
        key: Key<'a>,
        eviction: impl Eviction,
        now: Now<'_>,
        may_displace: &mut bool,
        step: &impl Fn(Entry) -> Outcome,
    ) -> Option<Outcome> {
        // Tried before anything is written, so that a refusal evicts nobody.
        let outcome = step(self.absent(key, eviction));
        if new_state(&outcome).is_none() {
            return Some(outcome);
        }
        let vacancy @ Vacancy { seen, floor } = match self.vacancy(key, eviction, now, may_displace)
        {
            Ok(vacancy) => vacancy,
            // The last vacancy may just have gone to this very key.
            Err(crowded) => {
                return self.entry_or_proposal(key).is_none().then_some(Err(crowded));
            }
        };
        let header = &self.header[0];
        if let Some(floor @ 1..) = floor {
            // A late call can be refused by the very floor that it would raise.
            if floor > eviction.floor_at(now.time())
                && let Err(denied) =
                    step(Entry::Absent { floor: self.floor_after(&vacancy, key, eviction) })
            {
                return Some(Err(denied));
            }
            // Relaxed: see `absent`.
            let word = self.floor_word(seen.word, &eviction);
            if floor > word.load(Ordering::Relaxed) {
                word.fetch_max(floor, Ordering::Relaxed);
            }
        }
        #[cfg_attr(penstock_loom, allow(clippy::modulo_one))]
        let OwnLine([tickets, latest]) =
            &header.tickets[(key.fingerprint.bits() >> 56) as usize % TICKET_COUNTERS];
        let proposal = key.fingerprint.proposal(tickets.fetch_add(1, Ordering::Relaxed));
        if now.time().as_nanos() > latest.load(Ordering::Relaxed) {
            latest.store(now.time().as_nanos(), Ordering::Relaxed);
        }
        if !seen.slot.replace(seen.word, proposal) {
            return None;
        }
        if floor.is_none() {
            eviction.forgot(seen.word);
        }
        self.complete(key, Seen { word: proposal, ..seen }, eviction, step)
    }

    /// The second step of an insertion.
    #[inline(always)]
    fn complete(
        self,
        key: Key<'a>,
        proposal: Seen<'_>,
        eviction: impl Eviction,
        step: &impl Fn(Entry) -> Outcome,
    ) -> Option<Outcome> {
        // SeqCst, with itself: of two callers with different proposals, one sees the other's.
        fence_after_replace();
        // If one slot shows the key and it is not this one, the CAS below fails.
        if self.lines.count_showing(key) > 1 && !self.withdraw_rivals(key, proposal) {
            return None;
        }
        // Again, since the key may have come and gone, and raised the floor.
        let outcome = step(self.absent(key, eviction));
        if new_state(&outcome).is_none() {
            proposal.slot.replace(proposal.word, EMPTY);
        }
        Self::apply(key, proposal, outcome)
    }

    /// `false` if `proposal` has been withdrawn instead, or a race was lost.
    #[cold]
    fn withdraw_rivals(self, key: Key<'a>, proposal: Seen<'_>) -> bool {
        let own = core::ptr::from_ref(proposal.slot);
        self.lines.holding(key).filter(|seen| !core::ptr::eq(seen.slot, own)).all(|rival| {
            let wins = is_proposal(rival.word) && own < core::ptr::from_ref(rival.slot);
            let loser = if wins { rival } else { proposal };
            loser.slot.replace(loser.word, EMPTY) && wins
        })
    }

    #[inline]
    fn vacancy(
        self,
        key: Key<'a>,
        eviction: impl Eviction,
        now: Now<'_>,
        may_displace: &mut bool,
    ) -> Result<Vacancy<'a>, Denied> {
        let candidates = Candidates { lines: self.lines, key, eviction };
        let free = candidates.free(now.time());
        free.map_or_else(|| self.last_resort(&candidates, now, may_displace), Ok)
    }

    #[cold]
    fn last_resort(
        self,
        candidates: &Candidates<'a, impl Eviction>,
        now: Now<'_>,
        may_displace: &mut bool,
    ) -> Result<Vacancy<'a>, Denied> {
        // To a call that is stamped late, keys that have long paid seem to owe. They are judged at
        // the latest time that is known to have come.
        let own_time = now.read_again().time();
        let time = own_time.max(self.time_reached());
        let first_idle = candidates.first_idle_time().unwrap_or(own_time);
        let idle_by_now = || (first_idle <= time).then(|| candidates.free(time)).flatten();
        let displace = || {
            let proposed = may_displace.then(|| candidates.proposed()).flatten();
            proposed.inspect(|_| *may_displace = false)
        };
        idle_by_now()
            .or_else(displace)
            .or_else(|| self.is_evicting.then(|| candidates.owing_least(time)).flatten())
            .ok_or_else(|| Denied::until(Reason::Crowded, first_idle, own_time))
    }
}

/// The state to write, if there is one.
#[inline]
fn new_state(outcome: &Outcome) -> Option<u128> {
    outcome.ok().filter(|change| change.after != change.before).map(|change| change.after)
}
