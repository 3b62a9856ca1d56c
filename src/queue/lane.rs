//! The receiver's end of one lane: the ring, with the backlog ahead of it.

use super::backlog::Backlog;
use super::ring::Consumer;
use super::{Entry, Terms};
use crate::sync::{Arc, Signal};
use crate::time::Timestamp;

pub(super) struct Lane<T> {
    ring: Consumer<Entry<T>>,
    /// Its items keep their room in the ring, so the capacity stays exact.
    backlog: Backlog<T>,
    on_room: Arc<Signal>,
}

impl<T> Lane<T> {
    pub(super) fn new(ring: Consumer<Entry<T>>, on_room: Arc<Signal>) -> Self {
        Self { backlog: Backlog::new(ring.capacity()), ring, on_room }
    }

    #[inline]
    pub(super) fn front(&mut self) -> Option<Terms> {
        match self.backlog.front() {
            Some(entry) => Some(entry.terms),
            None => self.ring.peek(|entry| entry.terms),
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        let entry =
            if self.backlog.front().is_some() { self.backlog.pop() } else { self.ring.take() };
        entry.map(|entry| self.release(entry))
    }

    pub(super) fn pop_expired(&mut self, now: Timestamp) -> Option<T> {
        self.absorb();
        self.backlog.pop_expired(now).map(|entry| self.release(entry))
    }

    /// Whether the first item is owed a turn: senders can refill expired items without end.
    pub(super) fn is_starved(&self) -> bool {
        self.backlog.overtakes() >= self.capacity()
    }

    #[cfg(feature = "std")]
    pub(super) fn soonest_deadline(&mut self) -> Option<Timestamp> {
        self.absorb();
        self.backlog.soonest_deadline()
    }

    /// Refuses all later items, unless one is waiting.
    pub(super) fn seal(&mut self) -> bool {
        self.backlog.front().is_none() && self.ring.seal()
    }

    pub(super) fn len(&self) -> usize {
        self.ring.occupied()
    }

    pub(super) fn capacity(&self) -> usize {
        self.ring.capacity()
    }

    fn absorb(&mut self) {
        while let Some(entry) = self.ring.take() {
            self.backlog.push(entry);
        }
    }

    #[inline]
    fn release(&mut self, entry: Entry<T>) -> T {
        self.ring.free_one();
        self.on_room.notify();
        entry.item
    }
}
