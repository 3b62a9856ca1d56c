use crate::sync::Signal;

/// The senders that wait for one kind of room: in a lane, or in a flow.
///
/// Room for one item wakes one of the threads, and the first of the tasks.
pub(super) struct Waiters {
    pub(super) signal: Signal,
    #[cfg(feature = "async")]
    pub(super) tasks: crate::sync::TaskLine,
}

impl Waiters {
    pub(super) fn new() -> Self {
        Self {
            signal: Signal::new(),
            #[cfg(feature = "async")]
            tasks: Default::default(),
        }
    }
}
