//! Where the waiters of a [`Signal`](super::Signal) leave their wakers.

use core::iter;
use core::task::Waker;
use std::boxed::Box;
use std::sync::OnceLock;

use super::{AtomicUsize, Ordering, RwLock, const_fn};

/// A list that grows to the most waiters at one time. Slots are reused, and never move.
pub(super) struct WakerSlots {
    /// loom cannot see a `OnceLock` publish a block, so its models get all their slots here.
    first: [WakerSlot; if cfg!(penstock_loom) { 3 } else { 1 }],
    more: OnceLock<Box<Block>>,
}

/// Twice as many slots as the block before it.
struct Block {
    slots: Box<[WakerSlot]>,
    next: OnceLock<Box<Block>>,
}

/// Room for one waker.
///
/// ```text
/// Free -> Changing -> Listening ----------> Changing -> Free
///                  -> Waiting <-> Chosen ->
/// ```
///
/// A notifier makes the step from `Waiting` to `Chosen`, and the slot's owner all others. The waker
/// is written only while the slot is `Changing`.
pub(super) struct WakerSlot {
    state: AtomicUsize,
    /// Only ever tried, never waited for.
    waker: RwLock<Option<Waker>>,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    Free,
    /// An owner is coming or going.
    Changing,
    /// The owner hears every notification.
    Listening,
    /// The owner takes turns with the others that wait.
    Waiting,
    /// It is the owner's turn, and the owner has yet to notice.
    Chosen,
}

impl WakerSlots {
    const_fn! {
        pub(super) fn new() -> Self {
            #[cfg(penstock_loom)]
            let first = core::array::from_fn(|_| WakerSlot::new());
            #[cfg(not(penstock_loom))]
            let first = [WakerSlot::new()];
            Self { first, more: OnceLock::new() }
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &WakerSlot> {
        let blocks = iter::successors(self.more.get(), |block| block.next.get());
        self.first.iter().chain(blocks.flat_map(|block| &block.slots))
    }

    /// Puts `waker` in a free slot, and adds slots if there is none.
    pub(super) fn take(&self, waker: &Waker, state: State) -> &WakerSlot {
        let (mut slots, mut next) = (&self.first[..], &self.more);
        loop {
            if let Some(slot) = slots.iter().find(|slot| slot.try_take(waker, state)) {
                return slot;
            }
            let block = next.get_or_init(|| {
                let slots = iter::repeat_with(WakerSlot::new).take(2 * slots.len()).collect();
                Box::new(Block { slots, next: OnceLock::new() })
            });
            (slots, next) = (&block.slots, &block.next);
        }
    }
}

// Unless marked, accesses are Relaxed: the signal's fences order them.
impl WakerSlot {
    const_fn! {
        fn new() -> Self {
            Self { state: AtomicUsize::new(State::Free as usize), waker: RwLock::new(None) }
        }
    }

    pub(super) fn is(&self, state: State) -> bool {
        self.state.load(Ordering::Relaxed) == state as usize
    }

    pub(super) fn is_taken(&self) -> bool {
        !self.is(State::Free)
    }

    /// Makes a step that others may race for.
    pub(super) fn try_step(&self, from: State, to: State) -> bool {
        // Acquire, with the Release in `set`: the last write to the waker is over, so that trying
        // its lock does not fail on a stale view.
        let step =
            |from, to| self.state.compare_exchange(from, to, Ordering::Acquire, Ordering::Relaxed);
        self.is(from) && step(from as usize, to as usize).is_ok()
    }

    /// A step by the owner. It tells whether the slot had been chosen.
    pub(super) fn set(&self, state: State) -> bool {
        // Release: see `try_step`.
        self.state.swap(state as usize, Ordering::Release) == State::Chosen as usize
    }

    pub(super) fn wake(&self) {
        // A write-locked slot is changing hands, and its next owner has yet to look again.
        if let Ok(Some(waker)) = self.waker.try_read().as_deref() {
            waker.wake_by_ref();
        }
    }

    /// Frees the slot, and tells whether it had been chosen.
    pub(super) fn leave(&self) -> bool {
        let was_chosen = self.set(State::Changing);
        if let Ok(mut waker) = self.waker.try_write() {
            *waker = None;
        }
        self.set(State::Free);
        was_chosen
    }

    fn try_take(&self, waker: &Waker, state: State) -> bool {
        if !self.try_step(State::Free, State::Changing) {
            return false;
        }
        // A notifier may be suspended inside the last owner's waker; another slot will do.
        let written = self.waker.try_write().map(|mut slot| *slot = Some(waker.clone())).is_ok();
        self.set(if written { state } else { State::Free });
        written
    }
}
