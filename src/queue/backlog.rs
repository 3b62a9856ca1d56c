//! Items that the receiver has moved out of the ring, so that any of them can expire.

use alloc::collections::{BinaryHeap, VecDeque};
use core::cmp::Reverse;

use super::Entry;
use crate::time::Timestamp;

/// Removals leave stale records behind. With room for twice the capacity, sweeping them when the
/// room runs out costs a constant for each item, and nothing is allocated after construction.
pub(super) struct Backlog<T> {
    /// By serial number. An item that expired leaves a gap, though never at the front.
    line: VecDeque<(u64, Option<Entry<T>>)>,
    /// With serial numbers. Those from before the front of the line are stale.
    deadlines: BinaryHeap<Reverse<(Timestamp, u64)>>,
    next_serial: u64,
    /// How many items have been taken out from behind the one that is first now.
    overtakes: usize,
}

impl<T> Backlog<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            line: VecDeque::with_capacity(2 * capacity),
            deadlines: BinaryHeap::with_capacity(2 * capacity),
            next_serial: 0,
            overtakes: 0,
        }
    }

    #[inline]
    pub(super) fn front(&self) -> Option<&Entry<T>> {
        self.line.front()?.1.as_ref()
    }

    pub(super) fn push(&mut self, entry: Entry<T>) {
        if self.line.len() == self.line.capacity() {
            self.line.retain(|(_, entry)| entry.is_some());
        }
        if let Some(deadline) = entry.terms.deadline {
            if self.deadlines.len() == self.deadlines.capacity() {
                let first = self.first_serial();
                self.deadlines.retain(|&Reverse((_, serial))| serial >= first);
            }
            self.deadlines.push(Reverse((deadline, self.next_serial)));
        }
        self.line.push_back((self.next_serial, Some(entry)));
        self.next_serial += 1;
    }

    pub(super) fn pop(&mut self) -> Option<Entry<T>> {
        self.remove(0)
    }

    pub(super) fn soonest_deadline(&mut self) -> Option<Timestamp> {
        loop {
            let &Reverse((deadline, serial)) = self.deadlines.peek()?;
            if serial >= self.first_serial() {
                return Some(deadline);
            }
            self.deadlines.pop();
        }
    }

    pub(super) fn pop_expired(&mut self, now: Timestamp) -> Option<Entry<T>> {
        self.soonest_deadline().filter(|&deadline| deadline <= now)?;
        let Reverse((_, serial)) = self.deadlines.pop()?;
        self.remove(self.line.partition_point(|&(other, _)| other < serial))
    }

    pub(super) fn overtakes(&self) -> usize {
        self.overtakes
    }

    fn first_serial(&self) -> u64 {
        self.line.front().map_or(self.next_serial, |&(serial, _)| serial)
    }

    fn remove(&mut self, index: usize) -> Option<Entry<T>> {
        let entry = self.line.get_mut(index)?.1.take();
        self.overtakes = if index == 0 { 0 } else { self.overtakes.saturating_add(1) };
        while let Some((_, None)) = self.line.front() {
            self.line.pop_front();
        }
        entry
    }
}
