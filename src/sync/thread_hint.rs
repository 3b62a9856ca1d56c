//! A small number for each thread, to spread threads over stripes. Only speed depends on it.

use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering};

const UNASSIGNED: usize = 0;

static NEXT: AtomicUsize = AtomicUsize::new(1);

std::thread_local! {
    // Constant and without a destructor, so that first use allocates nothing.
    static HINT: Cell<usize> = const { Cell::new(UNASSIGNED) };
}

/// This thread's number, without a branch: zero until the thread has called [`assigned`].
#[inline]
pub(crate) fn current() -> usize {
    HINT.get()
}

/// This thread's number, given out in turn at first use.
#[inline]
pub(crate) fn assigned() -> usize {
    if HINT.get() == UNASSIGNED {
        // Relaxed: any number will do.
        HINT.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    HINT.get()
}

/// Moves to the next stripe, after meeting another thread on this one.
pub(crate) fn move_on() {
    HINT.set(assigned().wrapping_add(1));
}
