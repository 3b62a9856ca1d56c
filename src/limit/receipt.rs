use crate::rule::{join, split};
use crate::sync::Change;

/// What [`Limit::undo`](crate::Limit::undo) needs to reverse one
/// [`Limit::take_at`](crate::Limit::take_at). The default one reverses nothing.
#[derive(Debug, Default)]
pub struct Receipt {
    // What the words mean is up to each limiter. Equal words mean that there is nothing to undo.
    before: u128,
    after: u128,
}

impl Receipt {
    #[inline]
    pub(crate) fn wide(Change { before, after }: Change<u128>) -> Self {
        Self { before, after }
    }

    /// A change to one of several words, which `place` tells apart.
    #[inline]
    pub(crate) fn placed(place: u64, Change { before, after }: Change<u64>) -> Self {
        Self { before: join(place, before), after: join(place, after) }
    }

    pub(crate) fn into_wide(self) -> Option<Change<u128>> {
        (self.before != self.after).then_some(Change { before: self.before, after: self.after })
    }

    pub(crate) fn into_placed(self) -> Option<(u64, Change<u64>)> {
        let Change { before, after } = self.into_wide()?;
        let (place, before) = split(before);
        Some((place, Change { before, after: after as u64 }))
    }
}
