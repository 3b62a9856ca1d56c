//! One key's place in the table: a fingerprint beside a state word.
//!
//! The state word decides who may write the fingerprint: only whoever has turned it into a mark,
//! and only while the slot is not pinned.

use crate::rule::MAX_STATE;
use crate::sync::{AtomicU64, Ordering};

/// No key has this fingerprint.
pub(super) const NOBODY: u64 = 0;

/// The bits that every fingerprint leaves clear, and in which a slot counts its [`Pin`]s.
pub(super) const PINS: u64 = 0x3f;

pub(super) const EMPTY: u64 = MAX_STATE + 1;
/// Its owner is changing the fingerprint.
const CLAIMED: u64 = MAX_STATE + 2;
/// Its owner is looking for other slots with the same fingerprint.
const TENTATIVE: u64 = MAX_STATE + 3;
/// A rival for the same key has overruled its owner.
const OVERRULED: u64 = MAX_STATE + 4;

#[derive(Debug)]
pub(super) struct Slot {
    print: AtomicU64,
    state: AtomicU64,
}

/// Keeps any other key from moving into a slot, though its tenant may still be evicted.
pub(super) struct Pin<'a>(&'a Slot);

// Reads Acquire and writes Release, unless marked. So a reader never pairs a fingerprint with the
// state of an earlier tenant, and whoever sees that a key is gone sees the floor raised over it.
impl Slot {
    pub(super) fn new() -> Self {
        Self { print: AtomicU64::new(NOBODY), state: AtomicU64::new(EMPTY) }
    }

    #[inline]
    pub(super) fn shows(&self, print: u64) -> bool {
        self.print.load(Ordering::Acquire) & !PINS == print
    }

    /// A quicker [`Slot::shows`], which misses a pinned slot.
    #[inline]
    pub(super) fn plainly_shows(&self, print: u64) -> bool {
        self.print.load(Ordering::Acquire) == print
    }

    /// A state or a mark, whoever it belongs to.
    #[inline]
    pub(super) fn word(&self) -> u64 {
        self.state.load(Ordering::Acquire)
    }

    /// The key's state, if it lives here. Call after [`Slot::shows`].
    #[inline]
    pub(super) fn state_of(&self, print: u64) -> Option<u64> {
        let state = self.word();
        (state <= MAX_STATE && self.shows(print)).then_some(state)
    }

    /// Raises the key's state. `false` if the change may not have reached that key.
    #[inline]
    pub(super) fn raise(&self, print: u64, before: u64, after: u64) -> bool {
        // With refunds about, a new tenant can have the same state. It then forfeits the difference.
        self.swap_word(before, after) && self.shows(print)
    }

    /// `None` if the key has left, or the count of pins is full.
    pub(super) fn pin(&self, print: u64) -> Option<Pin<'_>> {
        let add = |word: u64| (word & !PINS == print && word & PINS < PINS).then(|| word + 1);
        // Relaxed: see `swap_word`.
        self.print.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok().map(|_| Pin(self))
    }

    pub(super) fn is_pinned(&self) -> bool {
        // Relaxed: a hint, which `propose` checks again.
        self.print.load(Ordering::Relaxed) & PINS != 0
    }

    /// Takes the slot from its tenant, if the word is still as seen, and offers it to `print`.
    pub(super) fn propose(&self, seen: u64, print: u64) -> bool {
        if !self.swap_word(seen, CLAIMED) {
            return false;
        }
        let unless_pinned = |word| (word & PINS == 0).then_some(print);
        // No Acquire for the pins: see `swap_word`.
        if self.print.fetch_update(Ordering::Release, Ordering::Relaxed, unless_pinned).is_err() {
            self.withdraw();
            return false;
        }
        self.state.store(TENTATIVE, Ordering::Release);
        true
    }

    pub(super) fn is_tentative(&self) -> bool {
        self.word() == TENTATIVE
    }

    /// Makes sure that this slot will not become the key's home. `false` if it may already be.
    pub(super) fn rule_out(&self, print: u64) -> bool {
        if !self.shows(print) {
            return true;
        }
        match self.word() {
            TENTATIVE => self.swap_word(TENTATIVE, OVERRULED),
            word => word > MAX_STATE,
        }
    }

    /// Ends a proposal with the key's first state, unless a rival has overruled it.
    pub(super) fn commit(&self, state: u64) -> bool {
        self.swap_word(TENTATIVE, state)
    }

    /// Ends a proposal with nothing.
    pub(super) fn withdraw(&self) {
        self.print.fetch_and(PINS, Ordering::Release);
        self.state.store(EMPTY, Ordering::Release);
    }

    #[inline]
    fn swap_word(&self, before: u64, after: u64) -> bool {
        // AcqRel also orders the pins, so they need no ordering of their own. A lowering comes after
        // its tenant's fingerprint was written, and before the next claim; so a pin that is held
        // around it is a pin on that tenant. Relaxed on failure: the caller starts again.
        self.state.compare_exchange(before, after, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }
}

impl Pin<'_> {
    /// Lowers the tenant's state to `step(state)`, unless it has been evicted or `step` declines.
    pub(super) fn lower(&self, step: impl Fn(u64) -> Option<u64>) -> bool {
        loop {
            let before = self.0.word();
            let Some(after) = (before <= MAX_STATE).then(|| step(before)).flatten() else {
                return false;
            };
            if self.0.swap_word(before, after) {
                return true;
            }
        }
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        // Relaxed: see `Slot::swap_word`.
        self.0.print.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(all(test, not(penstock_loom)))]
mod tests {
    use super::*;

    const KEY: u64 = PINS + 1;

    #[test]
    fn pins_stop_short_of_the_fingerprint_and_hold_for_the_tenant_alone() {
        let slot = Slot::new();
        assert!(slot.propose(EMPTY, KEY) && slot.commit(1));
        assert!(slot.pin(2 * KEY).is_none());
        let pins = [(); PINS as usize].map(|()| slot.pin(KEY).unwrap());
        assert!(slot.pin(KEY).is_none());
        assert!(slot.is_pinned() && slot.shows(KEY));
        drop(pins);
        assert!(!slot.is_pinned() && slot.plainly_shows(KEY));
    }

    #[test]
    fn no_mark_passes_for_a_state() {
        assert_eq!([EMPTY, CLAIMED, TENTATIVE, OVERRULED].map(|mark| mark > MAX_STATE), [true; 4]);
    }

    #[test]
    fn a_proposal_can_be_ruled_out_and_a_tenant_cannot() {
        let slot = Slot::new();
        assert!(slot.propose(EMPTY, KEY) && slot.is_tentative());
        assert!(slot.rule_out(KEY) && slot.rule_out(KEY));
        assert!(!slot.is_tentative() && !slot.commit(1));
        assert_eq!(slot.state_of(KEY), None);
        slot.withdraw();
        assert!(slot.propose(EMPTY, KEY) && slot.commit(MAX_STATE));
        assert!(!slot.rule_out(KEY));
        assert_eq!((slot.state_of(KEY), slot.state_of(2 * KEY)), (Some(MAX_STATE), None));
    }
}
