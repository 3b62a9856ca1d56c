//! The compare-and-swap loop that applies a rule to a word.

use super::{AtomicU64, AtomicU128, Ordering, pause};

/// What one successful update did to a word.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Change<T> {
    pub(crate) before: T,
    pub(crate) after: T,
}

/// Stands aside after a lost race, so that the winner keeps the cache line for a run of calls.
pub(crate) struct Backoff {
    spins: u32,
}

impl Backoff {
    const FIRST_SPINS: u32 = 16;

    #[inline]
    pub(crate) const fn new() -> Self {
        Self { spins: Self::FIRST_SPINS }
    }

    /// Each pause is shorter than the last: a caller that keeps losing is the latency tail.
    #[inline]
    pub(crate) fn pause(&mut self) {
        pause(self.spins);
        self.spins /= 2;
    }
}

/// Replaces the word with `step(word)`, atomically. An `Err` writes nothing.
#[inline]
pub(crate) fn update<E>(
    word: &AtomicU64,
    mut step: impl FnMut(u64) -> Result<u64, E>,
) -> Result<Change<u64>, E> {
    let mut backoff = Backoff::new();
    loop {
        // Relaxed: the word is the whole state and publishes no other memory.
        let before = word.load(Ordering::Relaxed);
        let after = step(before)?;
        if word.compare_exchange_weak(before, after, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
            return Ok(Change { before, after });
        }
        backoff.pause();
    }
}

/// [`update`] for 128 bits, where `step` may also read what is kept beside the word.
#[inline]
pub(crate) fn update_wide<E>(
    word: &AtomicU128,
    mut step: impl FnMut(u128) -> Result<u128, E>,
) -> Result<Change<u128>, E> {
    let mut backoff = Backoff::new();
    loop {
        // Acquire, with the Release below: `step` sees all that the last writer saw. So it cannot
        // add to a count made under a lower limit than its own, or read a log older than its mark.
        let before = word.load(Ordering::Acquire);
        let after = step(before)?;
        if word.compare_exchange(before, after, Ordering::Release, Ordering::Relaxed).is_ok() {
            return Ok(Change { before, after });
        }
        backoff.pause();
    }
}
