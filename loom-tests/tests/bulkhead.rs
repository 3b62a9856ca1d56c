//! Entering, leaving and waking. A lost wake-up leaves a thread asleep, which loom reports.

extern crate penstock_loom as penstock;

mod common;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use common::*;
use loom::cell::UnsafeCell;
use penstock::{Bulkhead, Denied, Guard, OwnedGuard, Reason};

const TIMEOUT: Duration = Duration::from_secs(1);

/// A bulkhead of one, around work that loom reports if two visits are not ordered.
struct Room {
    door: Bulkhead<BareClock>,
    clock: BareClock,
    work: UnsafeCell<()>,
}

impl Room {
    fn new(max_waiters: usize) -> Self {
        let clock = BareClock::default();
        let door = Bulkhead::new(1).with_clock(clock.clone()).with_max_waiters(max_waiters);
        Self { door, clock, work: UnsafeCell::new(()) }
    }

    fn visit(&self, entry: Result<Guard<'_>, Denied>) -> Result<(), Reason> {
        entry.map(|_guard| self.work.with_mut(|_| ())).map_err(|denied| denied.reason())
    }

    fn pass_by(&self) -> Result<(), Reason> {
        self.visit(self.door.try_enter())
    }

    fn wait(&self) -> Result<(), Reason> {
        self.visit(self.door.enter_blocking())
    }

    /// A park with a timeout never ends by itself under loom.
    fn wait_timed(&self) -> Result<(), Reason> {
        self.visit(self.door.enter_blocking_timeout(TIMEOUT))
    }

    fn give_up(&self) -> Result<(), Reason> {
        self.visit(self.door.enter_blocking_timeout(Duration::ZERO))
    }

    fn assert_empty(&self) {
        assert_eq!((self.door.in_flight(), self.door.waiters()), (0, 0));
    }
}

#[test]
fn racing_entries_fill_exactly_the_capacity() {
    model(3, || {
        let stay = |door: &Bulkhead| door.try_enter().map(std::mem::forget).is_ok();
        let (door, entered) = race(Bulkhead::new(2), [stay, stay, stay]);
        assert_eq!((entered.iter().filter(|&&inside| inside).count(), door.in_flight()), (2, 2));
    });
}

#[test]
fn work_done_inside_comes_before_the_next_entry() {
    model(3, || {
        let (room, visits) = race(Room::new(0), [Room::pass_by, Room::pass_by, Room::pass_by]);
        assert!(visits.contains(&Ok(())));
        room.assert_empty();
    });
}

#[test]
fn every_waiter_is_woken_in_turn() {
    model(2, || {
        let (room, visits) = race(Room::new(2), [Room::wait, Room::wait, Room::wait]);
        assert!(visits.iter().all(Result::is_ok));
        room.assert_empty();
    });
}

#[test]
fn a_timed_waiter_is_woken_by_a_leaver() {
    model(3, || {
        let (room, [_, waited]) = race(Room::new(1), [Room::pass_by, Room::wait_timed]);
        assert_eq!(waited, Ok(()));
        room.assert_empty();
    });
}

#[test]
fn a_timeout_that_races_with_a_leaver_keeps_no_place() {
    model(3, || {
        let linger = |room: &Room| {
            let entry = room.door.try_enter();
            room.clock.move_to(T0 + TIMEOUT);
            room.visit(entry)
        };
        let (room, visits) = race(Room::new(1), [linger, Room::wait_timed]);
        assert!(visits.contains(&Ok(())));
        room.assert_empty();
    });
}

#[test]
fn a_waiter_that_gives_up_swallows_no_wake_up() {
    model(2, || {
        let (room, [_, _, waited]) = race(Room::new(2), [Room::pass_by, Room::give_up, Room::wait]);
        assert_eq!(waited, Ok(()));
        room.assert_empty();
    });
}

#[test]
fn of_two_that_race_for_the_last_place_in_line_one_is_refused() {
    model(3, || {
        let door = Arc::new(Bulkhead::new(1).with_max_waiters(1));
        let held = Cell::new(door.try_enter_owned().ok());
        // Only a refusal frees the place, so two waiters would sleep for ever.
        let wait = |(door, held): &(Arc<Bulkhead>, Cell<Option<OwnedGuard>>)| {
            let refusal = door.enter_blocking().err();
            drop(held.take());
            refusal.map(|denied| denied.reason())
        };
        let (_, refusals) = race((door, held), [wait, wait]);
        assert!(refusals.contains(&None) && refusals.contains(&Some(Reason::TooManyWaiters)));
    });
}

#[test]
fn growing_wakes_a_waiter_for_each_new_place() {
    model(1, || {
        let door = Bulkhead::new(1);
        std::mem::forget(door.try_enter().unwrap());
        let stay = |door: &Bulkhead| std::mem::forget(door.enter_blocking().unwrap());
        let (door, _) = race(door, [stay, stay, |door| door.resize(3).unwrap()]);
        assert_eq!((door.in_flight(), door.waiters()), (3, 0));
    });
}

#[test]
fn nobody_enters_by_the_capacity_from_before_a_shrink() {
    model(3, || {
        let enter = |door: &Bulkhead| door.try_enter().map(std::mem::forget).is_ok();
        // If this finds the one place free, the other caller had not entered before the shrink.
        let shrink_and_enter = |door: &Bulkhead| {
            door.resize(1).unwrap();
            door.try_enter().map(std::mem::forget).is_ok()
        };
        let (door, entered) = race(Bulkhead::new(2), [enter, shrink_and_enter]);
        assert!(entered[0] != entered[1] && door.in_flight() == 1);
    });
}

#[test]
fn racing_resizes_never_make_more_places_than_either_asked_for() {
    model(2, || {
        let door = Bulkhead::new(2);
        (0..2).for_each(|_| std::mem::forget(door.try_enter().unwrap()));
        let (door, _) = race(
            door,
            [
                |door| door.resize(1).unwrap(),
                |door| door.resize(2).unwrap(),
                |door| assert!(door.try_enter().is_err()),
            ],
        );
        assert_eq!(door.in_flight(), 2);
    });
}
