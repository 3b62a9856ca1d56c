//! The latest few rules, each under a sequence lock of its own.
//!
//! A setter writes a place that is not in use, so a reader never waits for it. A reader starts again
//! only when setters have come all the way round.

use crate::rule::Gcra;
use crate::sync::{AtomicU64, Ordering, fence};

pub(super) const PLACES: u64 = 4;
const BEING_WRITTEN: u64 = u64::MAX;

pub(super) struct Shelf([Place; PLACES as usize]);

struct Place {
    generation: AtomicU64,
    /// Relaxed: the generation and the fences order them.
    words: [AtomicU64; 6],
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

    /// The rule at `place` with its generation, unless it is being replaced.
    #[inline]
    pub(super) fn read(&self, place: u64) -> Option<(Gcra, u64)> {
        let Place { generation, words } = self.place(place);
        // Acquire, with the Release store in `write`: the words are at least of this generation.
        let seen = generation.load(Ordering::Acquire);
        let words = words.each_ref().map(|word| word.load(Ordering::Relaxed));
        // Acquire, with the fence in `write`: a word of a later rule shows in the generation.
        fence(Ordering::Acquire);
        let whole = seen != BEING_WRITTEN && generation.load(Ordering::Relaxed) == seen;
        whole.then_some((Gcra::from_words(words), seen))
    }

    #[inline]
    pub(super) fn still_holds(&self, generation: u64) -> bool {
        // Relaxed: the caller has acquired the state that names this place.
        self.place(generation).generation.load(Ordering::Relaxed) == generation
    }

    /// For one setter at a time.
    pub(super) fn write(&self, generation: u64, rule: Gcra) {
        let place = self.place(generation);
        place.generation.store(BEING_WRITTEN, Ordering::Relaxed);
        // Release, here and below: see `read`.
        fence(Ordering::Release);
        for (word, value) in place.words.iter().zip(rule.to_words()) {
            word.store(value, Ordering::Relaxed);
        }
        place.generation.store(generation, Ordering::Release);
    }
}
