//! Which slot a new key takes.

use super::lines::{Key, Lines, Seen, WIDTH, matches};
use super::slot::{is_empty, is_proposal};
use crate::rule::join;
use crate::time::Timestamp;

/// What a table needs to know of states in order to forget keys.
///
/// A key is *idle* once its state acts like a fresh one, so that forgetting it gives nothing away.
pub(crate) trait Eviction {
    /// If `state` is idle from `now` on, the floor that stands in for it once it is evicted.
    /// Among idle states, a lower floor is an older one.
    fn floor_if_idle(&self, state: u128, now: Timestamp) -> Option<u64>;

    /// When `state` becomes idle.
    fn idle_time(&self, state: u128) -> Timestamp;

    /// Whether a newcomer may ever take the slot of a key that is not idle.
    fn forgives(&self) -> bool {
        false
    }

    /// What `key` owes, if the table may forget that to make room for a new key.
    fn forgivable_debt(&self, _key: Key<'_>, _state: u128, _now: Timestamp) -> Option<u128> {
        None
    }
}

/// A slot that a new key may take, once the table's floor is at least `floor`.
pub(super) struct Vacancy<'a> {
    pub(super) seen: Seen<'a>,
    pub(super) floor: u64,
}

/// The slots that are open to one key.
pub(super) struct Candidates<'a, E> {
    pub(super) lines: Lines<'a>,
    pub(super) key: Key<'a>,
    pub(super) eviction: &'a E,
}

impl<'a, E: Eviction> Candidates<'a, E> {
    /// Picks among the slots that are empty or idle.
    ///
    /// The home line wins while it has room to spare, so that most calls touch one line. After that
    /// the least loaded wins, which keeps a full table from crowding anyone out.
    #[inline]
    pub(super) fn free(&self, now: Timestamp) -> Option<Vacancy<'a>> {
        let empty = matches(self.key.home, |high| high == 0);
        // While a table first fills, no state need be read.
        if empty & empty.wrapping_sub(1) != 0
            && let Some(slot) = self.key.home.get(empty.trailing_zeros() as usize)
            && let word = slot.word()
            && is_empty(word)
        {
            return Some(Vacancy { seen: Seen { slot, word }, floor: 0 });
        }
        self.least_loaded(now)
    }

    fn least_loaded(&self, now: Timestamp) -> Option<Vacancy<'a>> {
        let mut best = None;
        for (order, number) in self.lines.choices(self.key).into_iter().enumerate() {
            let Some((room, vacancy)) = self.oldest_in(number, now) else { continue };
            let load = if order == 0 && room >= 2 { 0 } else { WIDTH - room };
            let rank = (load, !is_empty(vacancy.seen.word));
            if rank == (0, false) {
                return Some(vacancy);
            }
            if best.as_ref().is_none_or(|(best, _)| rank < *best) {
                best = Some((rank, vacancy));
            }
        }
        best.map(|(_, vacancy)| vacancy)
    }

    /// A slot with another key's proposal, whose caller may be suspended or dead.
    pub(super) fn proposed(&self) -> Option<Vacancy<'a>> {
        let seen = self.lines.select(self.key, |high| is_proposal(join(high, 0))).next()?;
        Some(Vacancy { seen, floor: 0 })
    }

    /// The entry that owes least among those that may be forgiven.
    pub(super) fn owing_least(&self, now: Timestamp) -> Option<Vacancy<'a>> {
        if !self.eviction.forgives() {
            return None;
        }
        let debts = self.entries().filter_map(|(seen, key, state)| {
            Some((self.eviction.forgivable_debt(key, state, now)?, seen))
        });
        debts.min_by_key(|&(debt, _)| debt).map(|(_, seen)| Vacancy { seen, floor: 0 })
    }

    /// When the first entry becomes idle.
    pub(super) fn first_idle_time(&self) -> Option<Timestamp> {
        self.entries().map(|(.., state)| self.eviction.idle_time(state)).min()
    }

    /// How many of a line's slots are empty or idle, and the one that has been unused for longest.
    #[inline]
    fn oldest_in(&self, number: usize, now: Timestamp) -> Option<(usize, Vacancy<'a>)> {
        let (mut room, mut oldest) = (0, None::<Vacancy<'a>>);
        let age = |free: &Vacancy<'_>| (!is_empty(free.seen.word), free.floor);
        for seen in self.lines.read(number) {
            let floor = match self.tenant(number, seen) {
                Some((_, state)) => self.eviction.floor_if_idle(state, now),
                None => is_empty(seen.word).then_some(0),
            };
            let Some(free) = floor.map(|floor| Vacancy { seen, floor }) else { continue };
            room += 1;
            if oldest.as_ref().is_none_or(|oldest| age(&free) < age(oldest)) {
                oldest = Some(free);
            }
        }
        oldest.map(|oldest| (room, oldest))
    }

    fn entries(&self) -> impl Iterator<Item = (Seen<'a>, Key<'a>, u128)> {
        self.lines.choices(self.key).into_iter().flat_map(move |number| {
            self.lines.read(number).filter_map(move |seen| {
                self.tenant(number, seen).map(|(key, state)| (seen, key, state))
            })
        })
    }

    /// The key and the state in a slot of line `number`, if it holds an entry.
    #[inline]
    fn tenant(&self, number: usize, Seen { word, .. }: Seen<'a>) -> Option<(Key<'a>, u128)> {
        if is_empty(word) || is_proposal(word) {
            return None;
        }
        let fingerprint = self.key.fingerprint.of_neighbour(word);
        Some((Key { fingerprint, home: self.lines.line(number) }, fingerprint.state_in(word)?))
    }
}
