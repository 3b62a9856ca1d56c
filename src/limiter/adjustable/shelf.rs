//! The latest few rules, each with the generation that last began to write it.
//!
//! A setter writes a place that is not in use, so a reader never waits for it. A reader starts again
//! only when setters have come all the way round.

use crate::rule::Gcra;
use crate::sync::{AtomicU64, Ordering, fence};

pub(super) const PLACES: u64 = 4;

pub(super) struct Shelf([Place; PLACES as usize]);

/// Relaxed throughout: the fences, and the word that names the place, order every access.
struct Place {
    generation: AtomicU64,
    words: [AtomicU64; Gcra::WORDS],
}

impl Shelf {
    /// `rule` is generation zero.
    pub(super) fn new(rule: Gcra) -> Self {
        Self(core::array::from_fn(|_| Place {
            generation: AtomicU64::new(0),
            words: rule.to_words().map(AtomicU64::new),
        }))
    }

    #[inline]
    fn place(&self, generation: u64) -> &Place {
        &self.0[(generation % PLACES) as usize]
    }

    /// The rule at `place`, with a generation that no part of it is newer than.
    ///
    /// It is whole if the caller has acquired a word of that generation.
    #[inline]
    pub(super) fn read(&self, place: u64) -> (Gcra, u64) {
        let Place { generation, words } = self.place(place);
        let words = words.each_ref().map(|word| word.load(Ordering::Relaxed));
        // Acquire, with the fence in `write`: a word of a later rule shows in the generation.
        fence(Ordering::Acquire);
        (Gcra::from_words(words), generation.load(Ordering::Relaxed))
    }

    /// For one setter at a time.
    pub(super) fn write(&self, generation: u64, rule: Gcra) {
        let place = self.place(generation);
        place.generation.store(generation, Ordering::Relaxed);
        // Release: see `read`.
        fence(Ordering::Release);
        for (word, value) in place.words.iter().zip(rule.to_words()) {
            word.store(value, Ordering::Relaxed);
        }
    }
}
