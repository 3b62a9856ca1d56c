//! The two ways in which a fixed window's [`Counter`] is kept in one word.

use crate::limiter::protocol::Terms;
use crate::rule::Counter;
use crate::time::Timestamp;

/// What the bits of a window's word mean.
pub(crate) trait Form: Copy {
    /// The window that `word` stands for under `terms`.
    fn read(self, word: u128, terms: Terms) -> Counter;

    /// The word for `counter`, which a call at `now` has made of the word `before`.
    fn write(self, counter: Counter, terms: Terms, before: u128, now: Timestamp) -> u128;
}

/// For a period that never changes. The word is a [`Counter`] as that packs itself: whether edges
/// are aligned, when the window closes, and its count.
#[derive(Clone, Copy)]
pub(super) struct Closing;

impl Form for Closing {
    #[inline(always)]
    fn read(self, word: u128, _: Terms) -> Counter {
        Counter::unpack(word)
    }

    #[inline(always)]
    fn write(self, counter: Counter, _: Terms, _: u128, _: Timestamp) -> u128 {
        counter.pack()
    }
}
