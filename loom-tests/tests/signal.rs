//! Parking and waking. A lost wake-up leaves a thread asleep, which loom reports as a deadlock.

extern crate penstock_loom as penstock;

mod common;
// The signal is private to the crate, so its source is built here too, on the same primitives.
#[allow(dead_code, unused_imports)]
#[path = "../../src/sync/loom.rs"]
mod platform;
#[allow(dead_code)]
#[path = "../../src/sync/signal.rs"]
mod signal;
#[path = "../../src/sync/task_line.rs"]
mod task_line;
#[path = "../../src/sync/waker_slots.rs"]
mod waker_slots;

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use common::*;
use penstock::{Clock, Gate, Limit, ManualClock, Timestamp, TokenBucket};
use platform::*;
use signal::{Signal, this_thread};
use task_line::TaskLine;
use waker_slots::State;

/// A count that waiters watch. Every access is Relaxed, so only the signal orders anything.
struct Watched {
    count: AtomicUsize,
    signal: Signal,
}

impl Watched {
    fn new() -> Self {
        Self { count: AtomicUsize::new(0), signal: Signal::new() }
    }

    fn raise(&self) {
        self.count.fetch_add(1, Ordering::Relaxed);
        self.signal.notify();
    }

    fn has_reached(&self, count: usize) -> bool {
        self.count.load(Ordering::Relaxed) >= count
    }

    fn sleep_until(&self, count: usize) {
        self.signal.wait_for(|| self.has_reached(count).then_some(()));
    }

    fn listen_until(&self, count: usize) {
        while !self.has_reached(count) {
            let _listener = self.signal.listen(&this_thread());
            if !self.has_reached(count) {
                thread::park();
            }
        }
    }
}

fn assert_all_wake<const N: usize>(preemptions: usize, racers: [fn(&Watched); N]) {
    model(preemptions, move || {
        let (watched, _) = race(Watched::new(), racers);
        assert_eq!(watched.signal.listeners(), 0);
    });
}

#[test]
fn a_sleeper_misses_no_change() {
    assert_all_wake(4, [|watched| watched.sleep_until(1), Watched::raise]);
}

#[test]
fn a_listener_misses_no_change() {
    assert_all_wake(4, [|watched| watched.listen_until(1), Watched::raise]);
}

#[test]
fn a_suspended_notifier_swallows_no_wake_up() {
    assert_all_wake(2, [|watched| watched.sleep_until(2), Watched::raise, Watched::raise]);
    assert_all_wake(2, [|watched| watched.listen_until(2), Watched::raise, Watched::raise]);
}

#[test]
fn one_change_wakes_every_waiter() {
    let waiters: [fn(&Watched); 2] =
        [|watched| watched.sleep_until(1), |watched| watched.listen_until(1)];
    for (first, second) in [(0, 0), (0, 1), (1, 1)] {
        assert_all_wake(2, [waiters[first], waiters[second], Watched::raise]);
    }
}

#[test]
fn a_listener_that_leaves_does_not_clear_the_next_ones_slot() {
    let leave = |watched: &Watched| drop(watched.signal.listen(Waker::noop()));
    assert_all_wake(2, [leave, |watched| watched.listen_until(1), Watched::raise]);
}

#[test]
fn a_blocked_thread_wakes_when_the_clock_reaches_its_turn() {
    model(3, || {
        let clock = ManualClock::new();
        let bucket = TokenBucket::new(quota(1, 2)).with_clock(clock.clone()).starting_empty();
        race(
            (bucket, clock),
            [
                |(bucket, clock)| {
                    bucket.acquire_blocking(2).unwrap();
                    assert_eq!(clock.now(), at_secs(2));
                },
                |(_, clock)| (0..2).for_each(|_| clock.advance(Duration::from_secs(1))),
            ],
        );
    });
}

/// Room that is freed one place at a time, for waiters that each take one.
struct Room {
    free: AtomicUsize,
    signal: Signal,
    tasks: TaskLine,
}

impl Room {
    fn new() -> Self {
        Self { free: AtomicUsize::new(0), signal: Signal::new(), tasks: TaskLine::default() }
    }

    fn free_one(&self) {
        self.free.fetch_add(1, Ordering::Relaxed);
        self.signal.notify_one();
    }

    fn take(&self) -> Option<()> {
        let take = |free: usize| free.checked_sub(1);
        self.free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok().map(drop)
    }

    fn wait(&self) {
        let sleep = || {
            thread::park();
            true
        };
        self.signal.wait_in_turn(|| self.take(), sleep).unwrap();
    }

    /// Its time is up before it has had any room, so a turn that it is given is wasted on it.
    fn time_out(&self) {
        assert_eq!(self.signal.wait_in_turn(|| None::<()>, || false), None);
    }

    /// Polls a waiting task on this thread. If it is not to be patient, it is dropped when pending.
    fn run_task(&self, is_patient: bool) {
        let waker = this_thread();
        let look = || if is_patient { self.take() } else { None };
        let mut task = pin!(self.tasks.wait_for(&self.signal, look));
        while task.as_mut().poll(&mut Context::from_waker(&waker)) == Poll::Pending && is_patient {
            thread::park();
        }
    }
}

fn assert_all_room_is_taken<const N: usize>(preemptions: usize, racers: [fn(&Room); N]) {
    model(preemptions, move || assert_eq!(race(Room::new(), racers).0.take(), None));
}

#[test]
fn a_waiter_that_takes_turns_misses_no_room() {
    assert_all_room_is_taken(4, [Room::wait, Room::free_one]);
}

#[test]
fn two_places_wake_two_waiters() {
    let free_two = |room: &Room| (0..2).for_each(|_| room.free_one());
    assert_all_room_is_taken(2, [Room::wait, Room::wait, free_two]);
}

#[test]
fn a_waiter_that_times_out_passes_its_turn_on() {
    assert_all_room_is_taken(2, [Room::time_out, Room::wait, Room::free_one]);
}

#[test]
fn a_waiter_that_is_outrun_is_chosen_again() {
    let outrun = |room: &Room| {
        room.free_one();
        if room.take().is_some() {
            room.free_one();
        }
    };
    assert_all_room_is_taken(3, [Room::wait, outrun]);
}

#[test]
fn a_notifier_suspended_for_good_after_choosing_holds_nobody_up() {
    model(3, || {
        let suspended_then_another = |room: &Room| {
            // A notifier chooses the waiter and gets no further. Its place is taken meanwhile.
            room.signal.slots.iter().any(|slot| slot.try_step(State::Waiting, State::Chosen));
            room.free_one();
        };
        race(Room::new(), [Room::wait, suspended_then_another]);
    });
}

#[test]
fn racing_notifiers_wake_a_waiter_for_each_place() {
    let wait_twice = |room: &Room| (0..2).for_each(|_| room.wait());
    assert_all_room_is_taken(2, [wait_twice, Room::free_one, Room::free_one]);
}

#[test]
fn a_line_of_tasks_moves_on_when_the_first_is_served_or_dropped() {
    let (patient, hasty) = (|room: &Room| room.run_task(true), |room: &Room| room.run_task(false));
    let free_two = |room: &Room| (0..2).for_each(|_| room.free_one());
    assert_all_room_is_taken(1, [patient, patient, free_two]);
    assert_all_room_is_taken(2, [hasty, patient, Room::free_one]);
}

#[test]
fn a_task_and_a_thread_both_get_room() {
    let free_two = |room: &Room| (0..2).for_each(|_| room.free_one());
    assert_all_room_is_taken(1, [|room| room.run_task(true), Room::wait, free_two]);
}

#[test]
fn opening_a_gate_wakes_a_blocked_thread_at_once() {
    for until in [at_secs(60), Timestamp::from_nanos(u64::MAX)] {
        model(3, move || {
            let clock = BareClock::default();
            let group = (TokenBucket::new(quota(1, 1)).with_clock(clock), Gate::new());
            group.1.close_until(until);
            // The clock stands still, and a park with a timeout never ends by itself under loom.
            race(group, [|group| group.acquire_blocking(1).unwrap(), |group| group.1.open()]);
        });
    }
}

#[test]
fn a_gate_that_closes_again_as_time_moves_lets_its_waiter_through_only_while_open() {
    model(2, || {
        let clock = ManualClock::new();
        let gate = Gate::new().with_clock(clock.clone());
        gate.close();
        let operate = |(gate, clock): &(Gate<ManualClock>, ManualClock)| {
            gate.open();
            gate.close_until(at_secs(5));
            clock.set(at_secs(5));
        };
        let ((gate, _), _) =
            race((gate, clock), [|(gate, _)| gate.acquire_blocking(1).unwrap(), operate]);
        assert!(gate.is_open() && !gate.is_open_at(at_secs(4)));
    });
}

#[test]
fn a_timed_closure_never_shortens_one_that_it_races() {
    model(3, || {
        let (gate, _) = race(Gate::new(), [Gate::close, |gate| gate.close_until(at_secs(1))]);
        assert!(!gate.is_open_at(at_secs(2)));
    });
}
