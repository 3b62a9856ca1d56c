//! What a bucket needs from whoever keeps its words, which is this process or a file.
//!
//! The words hold the plain quota, and making a [`Gcra`] of that takes several divisions. So the
//! result is kept beside them, in memory that no other process can write.

use super::era::AsideWords;
use crate::limiter::ClaimWord;
use crate::rule::{Gcra, Quota};
use crate::sync::{AtomicU64, Ordering, SpinLock};

pub(crate) trait Keeper: Copy {
    /// The rule of one of the bucket's two slots. It need be right only if the bucket's count of
    /// changes is still `changes` afterwards.
    fn rule(&self, slot: usize, changes: u64) -> Option<Gcra>;

    /// A setter is about to put `slot` in force with `quota`.
    fn prepare(&self, _slot: usize, _quota: Quota) {}

    /// A caller has worked out the rule that [`rule`](Keeper::rule) did not have.
    fn remember(&self, _slot: usize, _changes: u64, _rule: Gcra) {}

    fn asides(&self) -> &AsideWords;

    fn claim(&self) -> &ClaimWord;

    /// Runs `set` while no other setter runs. It answers `false` if the lock was not to be had.
    fn as_only_setter(&self, set: impl FnOnce()) -> bool;
}

/// The keeper of a bucket whose setters are all in this process.
pub(super) struct InProcess {
    /// A setter writes each rule along with its slot, so the same fences order it, and all accesses
    /// are Relaxed.
    rules: [[AtomicU64; Gcra::WORDS]; 2],
    asides: AsideWords,
    claim: ClaimWord,
    setters: SpinLock<()>,
}

impl InProcess {
    pub(super) fn new(quota: Quota) -> Self {
        let rules = [Gcra::new(quota).to_words(); 2].map(|words| words.map(AtomicU64::new));
        Self {
            rules,
            asides: AsideWords::default(),
            claim: ClaimWord::new(),
            setters: SpinLock::new(()),
        }
    }
}

impl Keeper for &InProcess {
    #[inline(always)]
    fn rule(&self, slot: usize, _changes: u64) -> Option<Gcra> {
        Some(Gcra::from_words(self.rules[slot].each_ref().map(|word| word.load(Ordering::Relaxed))))
    }

    fn prepare(&self, slot: usize, quota: Quota) {
        store_changed(&self.rules[slot], Gcra::new(quota).to_words());
    }

    fn asides(&self) -> &AsideWords {
        &self.asides
    }

    fn claim(&self) -> &ClaimWord {
        &self.claim
    }

    fn as_only_setter(&self, set: impl FnOnce()) -> bool {
        self.setters.with(|()| set());
        true
    }
}

/// For the only writer of `words`. Most stay as they are, and readers then keep their cache line.
pub(super) fn store_changed<const N: usize>(words: &[AtomicU64; N], values: [u64; N]) {
    for (word, value) in words.iter().zip(values) {
        if word.load(Ordering::Relaxed) != value {
            word.store(value, Ordering::Relaxed);
        }
    }
}
