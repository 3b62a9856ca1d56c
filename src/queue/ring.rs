//! A bounded ring for many producers and one consumer, in which nobody waits for anybody.
//!
//! Values sit in slots, and cells pass the slots' indices around. The cell at each position lends
//! one producer the slot that it named a lap ago. That producer fills the slot, and only then takes
//! a place in line: one CAS on the first cell that is still open, which need not be the one that lent
//! the slot. So a producer that is suspended halfway holds one slot, and no place in line.
//!
//! ```text
//!   end - capacity      head          first open cell    loans.next         end
//!         | read, withheld | published      | lent           | free           | spare
//! ```
//!
//! To take a value the consumer writes neither cell nor slot, but only `end`, so it need not own the
//! ring's cache lines. The spare places keep producers off the lines that it is reading.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::mem::MaybeUninit;

use crossbeam_utils::CachePadded;

use super::cell::{Cell, Laps, Stage};
use crate::config_error::ConfigError;
use crate::memory::try_boxed_slice;
use crate::sync::{Arc, AtomicU64, Backoff, Ordering, UnsafeCell};

/// A producer that is left less room than this stands aside, in a ring of at least four times as much.
///
/// Each look at `end` makes the consumer wait for that cache line. A producer right behind it would look
/// for every value, and halve its speed.
const LITTLE_ROOM: usize = 32;

/// Why a value came back.
pub(super) enum Refusal {
    Full,
    Sealed,
}

struct Ring<T> {
    loans: CachePadded<Loans>,
    /// The first position that may not be lent. The consumer is done with the lap before any earlier one.
    end: CachePadded<AtomicU64>,
    places: Box<[Place<T>]>,
    capacity: usize,
    laps: Laps,
}

/// What only producers write.
struct Loans {
    /// The position whose slot is lent next.
    next: AtomicU64,
    /// A copy of `end`, never ahead of it, so that the consumer's word is read only when it runs out.
    known_end: AtomicU64,
}

/// An empty slot, and the position that lent it.
struct Loan {
    position: u64,
    slot: usize,
    /// See [`LITTLE_ROOM`].
    has_little_room: bool,
}

/// Side by side, because a cell mostly names its own slot.
struct Place<T> {
    cell: AtomicU64,
    /// It holds a value from when its borrower fills it until the consumer takes that.
    slot: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: a slot is touched only by its one owner, and the cells and `end` hand it over with Release
// and Acquire. Values move between threads and are never shared, so `Send` is enough.
unsafe impl<T: Send> Sync for Ring<T> {}

pub(super) struct Producer<T>(Arc<Ring<T>>);

/// The ring drops no value: take them all, until [`Consumer::seal`] succeeds.
pub(super) struct Consumer<T> {
    ring: Arc<Ring<T>>,
    /// The position that is read next.
    head: u64,
    /// The slot that the cell at `head` names, once that has been seen published.
    head_slot: Option<usize>,
    /// The values that have been taken, and whose room has not been freed.
    withheld: usize,
    /// The ring's `end`, which only the consumer writes.
    end: u64,
}

/// `name` is the setting that `capacity` comes from.
pub(super) fn new<T>(
    name: &'static str,
    capacity: usize,
) -> Result<(Producer<T>, Consumer<T>), ConfigError> {
    let len = capacity + (capacity / 2).min(LITTLE_ROOM);
    let laps = Laps::new(len);
    let place = |index| Place {
        cell: AtomicU64::new(laps.cell(index as u64, index, Stage::Published).0),
        slot: UnsafeCell::new(MaybeUninit::uninit()),
    };
    let places = try_boxed_slice(name, len, place).map_err(|error| error.for_size(capacity))?;
    let (head, end) = (laps.first(), laps.ahead(laps.first(), capacity as u64));
    let loans = Loans { next: AtomicU64::new(head), known_end: AtomicU64::new(end) }.into();
    let ring = Arc::new(Ring { loans, end: AtomicU64::new(end).into(), places, capacity, laps });
    Ok((Producer(ring.clone()), Consumer { ring, head, head_slot: None, withheld: 0, end }))
}

impl<T> Ring<T> {
    #[inline]
    fn word(&self, position: u64) -> &AtomicU64 {
        &self.places[self.laps.index(position)].cell
    }

    #[inline]
    fn read(&self, position: u64) -> Cell {
        // Acquire, with the CAS in `publish`: it hands over the slot named, and shows every cell and
        // every `end` that the writer had seen.
        Cell(self.word(position).load(Ordering::Acquire))
    }

    #[inline]
    fn is_published(&self, position: u64) -> bool {
        self.read(position) >= self.laps.cell(position, 0, Stage::Published)
    }

    /// # Safety
    /// The caller must own the slot: as its borrower, or as the consumer while it is at the head.
    #[inline]
    unsafe fn with_slot<R>(
        &self,
        index: usize,
        access: impl FnOnce(&mut MaybeUninit<T>) -> R,
    ) -> R {
        // SAFETY: the owner is the only one to touch the slot.
        self.places[index].slot.with_mut(|slot| access(unsafe { &mut *slot }))
    }

    /// If `position` is before the end, tells whether a new look at that found little room.
    #[inline]
    fn find_room(&self, position: u64) -> Result<bool, Refusal> {
        // Acquire, with the Release here and in `free_one`: the consumer has read the cell and
        // emptied its slot before a producer writes either.
        if position < self.loans.known_end.load(Ordering::Acquire) {
            return Ok(false);
        }
        let end = self.end.load(Ordering::Acquire);
        if position >= end {
            return Err(Refusal::Full);
        }
        // A racing producer may put an older end back, which only costs another look.
        self.loans.known_end.store(end, Ordering::Release);
        Ok(self.capacity >= 4 * LITTLE_ROOM && end < self.laps.ahead(position, LITTLE_ROOM as u64))
    }

    #[inline]
    fn borrow_slot(&self) -> Result<Loan, Refusal> {
        let mut backoff = Backoff::new();
        loop {
            // Acquire, with the Release below: a new count beside an old end would make a ring
            // look full that never was.
            let position = self.loans.next.load(Ordering::Acquire);
            let has_little_room = self.find_room(position)?;
            let cell = self.read(position);
            if self.laps.is(cell, position, Stage::Sealed) {
                return Err(Refusal::Sealed);
            }
            let next = self.laps.next(position);
            // A cell that is no longer open has been lent, so the CAS fails and shows as much.
            let lent = self.loans.next.compare_exchange(
                position,
                next,
                Ordering::Release,
                Ordering::Relaxed,
            );
            if lent.is_ok() {
                return Ok(Loan { position, slot: self.laps.slot(cell), has_little_room });
            }
            backoff.pause();
        }
    }

    /// Puts a filled slot in the first open cell, which lies near `position`. `false` if sealed.
    ///
    /// Fewer slots are published than lent, so that cell has made its loan and can be overwritten.
    #[inline]
    fn publish(&self, mut position: u64, slot: usize) -> bool {
        while !self.is_published(self.laps.previous(position)) {
            position = self.laps.previous(position);
        }
        loop {
            let cell = self.read(position);
            if self.laps.is(cell, position, Stage::Sealed) {
                return false;
            }
            if !self.laps.is_open(cell, position) {
                position = self.laps.next(self.laps.last_published(cell, position));
                continue;
            }
            let published = self.laps.cell(position, slot, Stage::Published).0;
            // It releases: see `read`. And it is SeqCst, which spares the wake-up of the consumer a fence.
            let word = self.word(position);
            if word.compare_exchange(cell.0, published, Ordering::SeqCst, Ordering::Relaxed).is_ok()
            {
                return true;
            }
        }
    }
}

impl<T> Producer<T> {
    #[inline]
    pub(super) fn push(&self, value: T) -> Result<(), (T, Refusal)> {
        let ring = &*self.0;
        let Loan { position, slot, has_little_room } = match ring.borrow_slot() {
            Ok(loan) => loan,
            Err(refusal) => return Err((value, refusal)),
        };
        // SAFETY: the slot is lent to this call alone.
        unsafe { ring.with_slot(slot, |empty| _ = empty.write(value)) };
        if ring.publish(position, slot) {
            if has_little_room {
                Backoff::new().pause();
            }
            return Ok(());
        }
        // SAFETY: the slot was not published, so it is still lent to this call and holds the value.
        // It is never lent again.
        Err((unsafe { ring.with_slot(slot, |value| value.assume_init_read()) }, Refusal::Sealed))
    }

    /// Whether a push would be refused as full. It writes nothing.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        let Ring { loans, end, .. } = &*self.0;
        // Acquire: see `Ring::borrow_slot`. The ends only decide a refusal.
        let position = loans.next.load(Ordering::Acquire);
        position >= loans.known_end.load(Ordering::Acquire)
            && position >= end.load(Ordering::Relaxed)
    }

    pub(super) fn capacity(&self) -> usize {
        self.0.capacity
    }
}

impl<T> Clone for Producer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Consumer<T> {
    #[inline]
    fn head_slot(&mut self) -> Option<usize> {
        if self.head_slot.is_none() {
            let (cell, laps) = (self.ring.read(self.head), self.ring.laps);
            self.head_slot = laps.is(cell, self.head, Stage::Published).then(|| laps.slot(cell));
        }
        self.head_slot
    }

    #[inline]
    pub(super) fn has_value(&mut self) -> bool {
        self.head_slot().is_some()
    }

    #[inline]
    pub(super) fn peek<R>(&mut self, access: impl FnOnce(&mut T) -> R) -> Option<R> {
        let slot = self.head_slot()?;
        // SAFETY: the slot is published, so it holds a value, and this is the only consumer.
        Some(unsafe { self.ring.with_slot(slot, |value| access(value.assume_init_mut())) })
    }

    /// Takes the first value. Its room stays withheld until [`Consumer::free_one`].
    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<T> {
        let slot = self.head_slot()?;
        (self.head, self.head_slot) = (self.ring.laps.next(self.head), None);
        self.withheld += 1;
        // SAFETY: as in `peek`. The head has moved on, so the value is read once.
        Some(unsafe { self.ring.with_slot(slot, |value| value.assume_init_read()) })
    }

    /// Gives the producers the room of one value taken.
    #[inline(always)]
    pub(super) fn free_one(&mut self) {
        self.withheld = self.withheld.checked_sub(1).expect("only an emptied slot is lent again");
        self.end = self.ring.laps.next(self.end);
        // Release: see `Ring::find_room`.
        self.ring.end.store(self.end, Ordering::Release);
    }

    /// Ends the line, so that producers in mid-push get their values back. `false` if not empty.
    pub(super) fn seal(&mut self) -> bool {
        let (cell, laps) = (self.ring.read(self.head), self.ring.laps);
        if !laps.is_open(cell, self.head) {
            return laps.is(cell, self.head, Stage::Sealed);
        }
        let sealed = laps.cell(self.head, 0, Stage::Sealed);
        // Relaxed: a seal hands nothing over.
        let word = self.ring.word(self.head);
        word.compare_exchange(cell.0, sealed.0, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }

    /// The slots that are lent, filled or withheld.
    pub(super) fn occupied(&self) -> usize {
        // A producer that meets the seal takes its value back, and never returns the slot.
        if self.ring.laps.is(self.ring.read(self.head), self.head, Stage::Sealed) {
            return 0;
        }
        // Relaxed: a count for onlookers.
        self.withheld
            + self.ring.laps.distance(self.head, self.ring.loans.next.load(Ordering::Relaxed))
    }

    pub(super) fn capacity(&self) -> usize {
        self.ring.capacity
    }
}
