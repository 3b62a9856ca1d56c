use crate::time::Timestamp;

/// What a queue or an async wait tells a limit about its caller, in
/// [`Limit::take_waited_at`](crate::Limit::take_waited_at). A wrapper passes it on as it is.
///
/// A group of your own should keep that method's default, and call its members'
/// [`take_at`](crate::Limit::take_at): only that is sure to give a receipt that can be undone.
#[derive(Clone, Copy, Debug)]
pub struct Waited {
    /// When the caller would have come had its timer been on time. Never after the call's time.
    pub(crate) due: Timestamp,
    /// What the groups and views on the way want left. `None` for a direct call, which needs no receipt.
    pub(super) keep: Option<u64>,
}

impl Waited {
    #[inline]
    pub(crate) const fn until(due: Timestamp) -> Self {
        Self { due, keep: None }
    }

    /// As passed on by a group or a view that keeps `more` permits back.
    #[inline]
    pub(crate) fn keeping(self, more: u64) -> Self {
        Self { keep: Some(self.kept().saturating_add(more)), ..self }
    }

    #[inline]
    pub(crate) fn kept(self) -> u64 {
        self.keep.unwrap_or(0)
    }
}
