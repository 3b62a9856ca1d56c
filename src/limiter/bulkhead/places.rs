//! The count of callers inside a bulkhead, and of those waiting to get in, in one word.

use crate::denied::{Denied, Reason};
use crate::sync::{AtomicU64, Backoff, Ordering, Signal};

pub(super) const MAX_COUNT: usize = 1_000_000_000;
pub(super) const FULL: Denied = Denied::new(Reason::Exhausted, None);
const ONE_WAITER: u64 = 1 << 32;

pub(crate) struct Places {
    word: AtomicU64,
    pub(super) max: u64,
    #[cfg(feature = "std")]
    pub(super) max_waiters: u64,
    pub(crate) on_leave: Signal,
    #[cfg(feature = "tokio")]
    pub(crate) tasks: crate::sync::Turnstile,
}

#[inline]
const fn counts(word: u64) -> (u64, u64) {
    (word % ONE_WAITER, word / ONE_WAITER)
}

impl Places {
    pub(super) fn new(max: usize) -> Self {
        Self {
            word: AtomicU64::new(0),
            max: max as u64,
            #[cfg(feature = "std")]
            max_waiters: MAX_COUNT as u64,
            on_leave: Signal::new(),
            #[cfg(feature = "tokio")]
            tasks: Default::default(),
        }
    }

    /// Those inside, and those waiting.
    pub(super) fn counts(&self) -> (u64, u64) {
        // Relaxed: for onlookers.
        counts(self.word.load(Ordering::Relaxed))
    }

    /// A freed place is kept for a waiter, so that passers-by cannot starve it.
    #[inline]
    pub(super) fn try_enter(&self) -> bool {
        self.change(|word| {
            let (inside, waiting) = counts(word);
            (inside + waiting < self.max).then_some(word + 1)
        })
    }

    #[inline]
    pub(super) fn leave(&self) {
        // Release: see `change`.
        if self.word.fetch_sub(1, Ordering::Release) >= ONE_WAITER {
            self.on_leave.notify();
        }
    }

    #[cfg(feature = "std")]
    pub(crate) fn start_waiting(&self) -> Result<Waiter<'_>, Denied> {
        if self.change(|word| (counts(word).1 < self.max_waiters).then_some(word + ONE_WAITER)) {
            Ok(Waiter { places: self, entered: false })
        } else {
            Err(Denied::new(Reason::TooManyWaiters, None))
        }
    }

    #[inline]
    fn change(&self, step: impl Fn(u64) -> Option<u64>) -> bool {
        let mut backoff = Backoff::new();
        loop {
            // Relaxed: the CAS checks it.
            let before = self.word.load(Ordering::Relaxed);
            let Some(after) = step(before) else { return false };
            // Acquire, with the Release in `leave`: work done inside comes before the next entry.
            match self.word.compare_exchange_weak(
                before,
                after,
                Ordering::Acquire,
                Ordering::Relaxed,
            ) {
                Ok(_) => return true,
                Err(_) => backoff.pause(),
            }
        }
    }
}

/// Counts as waiting until it has entered or is dropped.
#[cfg(feature = "std")]
pub(crate) struct Waiter<'a> {
    places: &'a Places,
    entered: bool,
}

#[cfg(feature = "std")]
impl Waiter<'_> {
    /// After `true` the caller holds a place, and must not call again.
    pub(crate) fn try_enter(&mut self) -> bool {
        let max = self.places.max;
        self.entered =
            self.places.change(|word| (counts(word).0 < max).then(|| word - ONE_WAITER + 1));
        self.entered
    }
}

#[cfg(feature = "std")]
impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if !self.entered {
            // Relaxed: it did no work inside.
            self.places.word.fetch_sub(ONE_WAITER, Ordering::Relaxed);
        }
    }
}
