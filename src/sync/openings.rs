//! Tells waiters that a gate has opened.
//!
//! A waiter knows its limit only as a whole, and a gate may be any member of it, behind any
//! wrapper. So all gates of the process share one signal. Only those whom a gate or a pause has
//! refused listen to it, and one who is woken for another's gate looks again and goes back to sleep.

use core::task::Waker;

use super::{AtomicUsize, Listener, Ordering, Signal};

#[cfg(not(penstock_loom))]
static OPENED: (AtomicUsize, Signal) = (AtomicUsize::new(0), Signal::new());
#[cfg(penstock_loom)]
loom::lazy_static!(static ref OPENED: (AtomicUsize, Signal) = (AtomicUsize::new(0), Signal::new()););

/// How many times a gate had opened. Read it before asking the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Openings(usize);

impl Openings {
    #[inline]
    pub(crate) fn so_far() -> Self {
        // Acquire, with the Release in `announce`: whoever counts an opening finds that gate open.
        Self(OPENED.0.load(Ordering::Acquire))
    }

    /// Call it after opening a gate.
    pub(crate) fn announce() {
        // Release: see `so_far`.
        OPENED.0.fetch_add(1, Ordering::Release);
        OPENED.1.notify();
    }

    /// Has `waker` woken by the next opening. `None` if there has been one already.
    pub(crate) fn listen(self, waker: &Waker) -> Option<Listener<'static>> {
        Some(OPENED.1.listen(waker)).filter(|_| Self::so_far() == self)
    }
}
