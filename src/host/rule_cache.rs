use crate::limiter::Rules;
use crate::rule::Gcra;
use crate::sync::{AtomicU64, Memo};

/// What this process has worked out from the rule in a file. The setter may be another process, so
/// the first caller here to meet a rule does that for the rest. The file is never trusted with it.
pub(super) struct RuleCache {
    /// The arithmetic of each of a bucket's two slots.
    slots: [Memo<{ Gcra::WORDS }>; 2],
    /// An aligned window's guess at its next edge.
    pub(super) periods: AtomicU64,
}

impl RuleCache {
    pub(super) fn new() -> Self {
        Self { slots: [Memo::new(), Memo::new()], periods: AtomicU64::new(0) }
    }
}

impl Rules for RuleCache {
    #[inline(always)]
    fn get(&self, slot: usize, changes: u64) -> Option<Gcra> {
        self.slots[slot].get(changes).map(Gcra::from_words)
    }

    fn remember(&self, slot: usize, changes: u64, rule: Gcra) {
        self.slots[slot].put(changes, rule.to_words());
    }
}
