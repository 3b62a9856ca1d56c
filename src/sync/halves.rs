//! Reads a 128-bit word through its halves, which inlines where a whole load does not.
//!
//! One half is read before and after the other. If it is the same both times and never goes back to
//! an earlier value, the two halves were the word at one moment.

use super::{AtomicU128, HALVES_ARE_FASTER, Ordering, fence, high_half, low_half};

/// An Acquire load of a word whose low half only grows.
#[inline(always)]
pub(crate) fn load_by_low(word: &AtomicU128) -> u128 {
    load_between(word, low_half, high_half, |low, high| (high, low))
}

/// An Acquire load of a word whose high half only grows. Should it go back and forth during the call,
/// the result can mix two values of the word.
#[inline(always)]
pub(crate) fn load_by_high(word: &AtomicU128) -> u128 {
    load_between(word, high_half, low_half, |high, low| (high, low))
}

#[inline(always)]
fn load_between(
    word: &AtomicU128,
    guard: impl Fn(&AtomicU128) -> u64,
    other: impl Fn(&AtomicU128) -> u64,
    high_first: impl Fn(u64, u64) -> (u64, u64),
) -> u128 {
    if HALVES_ARE_FASTER {
        let acquiring = |half: u64| {
            fence(Ordering::Acquire);
            half
        };
        let (before, inner) = (acquiring(guard(word)), acquiring(other(word)));
        if acquiring(guard(word)) == before {
            let (high, low) = high_first(before, inner);
            return u128::from(high) << 64 | u128::from(low);
        }
        return load_whole(word);
    }
    word.load(Ordering::Acquire)
}

#[cold]
fn load_whole(word: &AtomicU128) -> u128 {
    word.load(Ordering::Acquire)
}
