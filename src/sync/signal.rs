//! Wakes waiting threads and tasks, without the notifier ever waiting for anyone.
//!
//! A waiter announces itself, looks again at what it waits for, and then sleeps. Only the waiter
//! withdraws its announcement, so a notifier that is suspended halfway swallows no wake-up.

use core::task::Waker;
use std::boxed::Box;
use std::sync::{Arc, OnceLock};
use std::task::Wake;

use super::{
    AtomicBool, AtomicUsize, Futex, Ordering, RwLock, const_fn, fence, futex_wait, futex_wake_all,
    thread,
};

pub(crate) struct Signal {
    /// Threads inside [`Signal::wait_for`].
    parked: AtomicUsize,
    /// Live [`Listener`]s.
    listening: AtomicUsize,
    epoch: Futex,
    first_seat: Seat,
}

/// Room for one waker. The list grows to the most listeners at one time, and seats are reused.
struct Seat {
    taken: AtomicBool,
    /// Only ever tried, never waited for.
    waker: RwLock<Option<Waker>>,
    next: OnceLock<Box<Seat>>,
}

/// While this lives, every [`Signal::notify`] wakes its waker.
pub(crate) struct Listener<'a> {
    signal: &'a Signal,
    seat: &'a Seat,
}

impl Signal {
    const_fn! {
        pub(crate) fn new() -> Self {
            Self {
                parked: AtomicUsize::new(0),
                listening: AtomicUsize::new(0),
                epoch: Futex::new(0),
                first_seat: Seat::new(),
            }
        }
    }

    /// Wakes every waiter. Call it after the change that they wait for.
    #[inline]
    pub(crate) fn notify(&self) {
        // SeqCst, with the fences of the waiters: they see the change, or we see them.
        fence(Ordering::SeqCst);
        // Relaxed, here and wherever these counts change: the fences order them.
        if self.parked.load(Ordering::Relaxed) | self.listening.load(Ordering::Relaxed) != 0 {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        if self.parked.load(Ordering::Relaxed) != 0 {
            // Relaxed: the fence in `notify` releases the change to whoever reads this epoch.
            self.epoch.fetch_add(1, Ordering::Relaxed);
            futex_wake_all(&self.epoch);
        }
        let seats =
            core::iter::successors(Some(&self.first_seat), |seat| seat.next.get().map(Box::as_ref));
        // Relaxed: the fence in `notify` orders it.
        for seat in seats.filter(|seat| seat.taken.load(Ordering::Relaxed)) {
            // A write-locked seat is changing hands, and its next owner has yet to look again.
            if let Ok(Some(waker)) = seat.waker.try_read().as_deref() {
                waker.wake_by_ref();
            }
        }
    }

    /// Sleeps in the kernel, with no timeout, until `poll` gives a value.
    pub(crate) fn wait_for<T>(&self, mut poll: impl FnMut() -> Option<T>) -> T {
        self.parked.fetch_add(1, Ordering::Relaxed);
        // SeqCst: see `notify`.
        fence(Ordering::SeqCst);
        let value = loop {
            // Acquire, with the fence in `notify`: a sleeper on a new epoch has seen the change.
            let epoch = self.epoch.load(Ordering::Acquire);
            match poll() {
                Some(value) => break value,
                None => futex_wait(&self.epoch, epoch),
            }
        };
        self.parked.fetch_sub(1, Ordering::Relaxed);
        value
    }

    /// For waits with a deadline, and for tasks. Look again after this call and before sleeping.
    pub(crate) fn listen(&self, waker: &Waker) -> Listener<'_> {
        let mut seat = &self.first_seat;
        while !seat.try_take(waker) {
            seat = seat.next.get_or_init(|| Box::new(Seat::new()));
        }
        self.listening.fetch_add(1, Ordering::Relaxed);
        // SeqCst: see `notify`.
        fence(Ordering::SeqCst);
        Listener { signal: self, seat }
    }

    pub(crate) fn listeners(&self) -> usize {
        // Relaxed: a count for onlookers.
        self.listening.load(Ordering::Relaxed)
    }
}

impl Seat {
    const_fn! {
        fn new() -> Self {
            Self { taken: AtomicBool::new(false), waker: RwLock::new(None), next: OnceLock::new() }
        }
    }

    fn try_take(&self, waker: &Waker) -> bool {
        // Relaxed, wherever `taken` changes: the lock puts the last owner's clearing first.
        if self.taken.swap(true, Ordering::Relaxed) {
            return false;
        }
        // A notifier may be suspended inside the last owner's waker; another seat will do.
        let written = self.waker.try_write().map(|mut slot| *slot = Some(waker.clone())).is_ok();
        if !written {
            self.taken.store(false, Ordering::Relaxed);
        }
        written
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        if let Ok(mut slot) = self.seat.waker.try_write() {
            *slot = None;
        }
        self.seat.taken.store(false, Ordering::Relaxed);
        self.signal.listening.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A waker that unparks the calling thread.
pub(crate) fn this_thread() -> Waker {
    struct Unpark(thread::Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    Waker::from(Arc::new(Unpark(thread::current())))
}
