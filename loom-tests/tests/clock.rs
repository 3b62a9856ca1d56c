//! The steered clock: readers that race with the publication of a line, while time moves.

extern crate penstock_loom as penstock;

mod common;
#[path = "../../src/time/steered.rs"]
mod steered;

mod sync {
    pub use loom::sync::atomic::{AtomicU64, Ordering, fence};
}

/// A line of two words, since loom tries each mix of old and new ones. It never changes its rate.
mod line {
    const FRESH: u64 = 100;
    const TRUSTED: u64 = 200;

    #[derive(Clone, Copy)]
    pub struct Sample {
        pub count: u64,
        pub nanos: u64,
        pub blur: u64,
    }

    pub struct Line {
        origin: u64,
        start: u64,
    }

    impl Line {
        pub const WORDS: usize = 2;
        pub const WORDS_FOR_TIME: usize = 2;

        pub fn while_fresh(&self, count: u64) -> Option<u64> {
            self.within(FRESH, count)
        }

        pub fn while_trusted(&self, count: u64) -> Option<u64> {
            self.within(TRUSTED, count)
        }

        fn within(&self, counts: u64, count: u64) -> Option<u64> {
            let counted = count.wrapping_sub(self.origin);
            (counted < counts).then(|| self.start + counted)
        }

        pub fn handover(&self, sample: Sample) -> u64 {
            sample.nanos.max(self.start + FRESH)
        }

        pub fn next(&self, sample: Sample, _calibrated: u64) -> Self {
            Self { origin: sample.count, start: sample.nanos }
        }

        pub fn to_words(&self) -> [u64; 2] {
            [self.origin, self.start]
        }

        pub fn from_words([origin, start]: [u64; 2]) -> Self {
            Self { origin, start }
        }
    }

    pub fn nanos_in(counts: u64, _rate: u64) -> u64 {
        counts
    }
}

use std::cell::Cell;

use common::{model, race};
use steered::{Sources, SteeredClock};
use sync::{AtomicU64, Ordering};

/// loom runs one thread at a time, so a plain cell holds true time and orders no memory.
struct Machine {
    clock: SteeredClock,
    nanos: Cell<u64>,
    counts_in_100_nanos: u64,
    /// Counts that the counter has skipped.
    jump: Cell<u64>,
    is_distrusted: Cell<bool>,
    /// The latest reading that a thread has passed on to the others.
    told: AtomicU64,
}

impl Sources for Machine {
    fn count(&self) -> u64 {
        (self.nanos.get() * self.counts_in_100_nanos / 100).wrapping_add(self.jump.get())
    }

    fn calibrated_rate(&self) -> u64 {
        1 << 32
    }

    fn os_nanos(&self) -> u64 {
        self.nanos.get()
    }

    fn is_trusted(&self) -> bool {
        !self.is_distrusted.get()
    }
}

impl Machine {
    /// Its first line began `age` ago.
    fn new(counts_in_100_nanos: u64, age: u64) -> Self {
        let (clock, jump, is_distrusted, told) = Default::default();
        let machine =
            Self { clock, nanos: Cell::new(1_000), counts_in_100_nanos, jump, is_distrusted, told };
        machine.read_after(0);
        machine.read_after(age);
        machine
    }

    /// Uses a stale line until only `left` more readers may. `new` has used it once.
    fn with_stale_reads_left(self, left: usize) -> Self {
        (left + 1..31).for_each(|_| self.read_after(0));
        self
    }

    fn read_after(&self, nanos: u64) {
        let told = self.told.load(Ordering::Acquire);
        self.nanos.update(|now| now + nanos);
        let earliest = self.nanos.get();
        let reading = self.clock.now(self);
        assert!(reading >= told, "went back from {told} to {reading}");
        let allowed = earliest - 30..=self.nanos.get() + 30;
        assert!(allowed.contains(&reading), "{reading} is not in {allowed:?}");
        self.told.store(reading, Ordering::Release);
    }
}

#[test]
fn a_fresh_line_that_ends_ahead_of_the_os_clock_is_never_gone_back_on() {
    model(2, || {
        // The line is 9 ns ahead when the counter jumps, so the next reader finds it expired.
        let machine = Machine::new(110, 90);
        machine.jump.set(500);
        let read = |machine: &Machine| machine.read_after(1);
        race(machine, [read, read]).0.read_after(0);
    });
}

#[test]
fn a_stale_line_that_runs_ahead_is_never_gone_back_on_by_the_reader_who_replaces_it() {
    model(2, || {
        let read = |machine: &Machine| machine.read_after(10);
        race(Machine::new(110, 100).with_stale_reads_left(1), [read, read]).0.read_after(0);
    });
}

#[test]
fn a_stale_line_that_runs_ahead_is_never_gone_back_on_when_it_expires() {
    model(2, || {
        let read = |machine: &Machine| machine.read_after(1);
        race(Machine::new(110, 180), [read, read]).0.read_after(0);
    });
}

#[test]
fn a_line_that_is_published_late_does_not_go_back_on_the_os_clock() {
    model(2, || {
        let (machine, _) = race(
            Machine::new(90, 0),
            [|machine| machine.read_after(240), |machine| machine.read_after(50)],
        );
        machine.read_after(0);
    });
}

#[test]
fn a_line_that_ran_ahead_is_never_gone_back_on_when_its_counter_is_distrusted() {
    model(2, || {
        // The line is 9 ns ahead when a reader moves to a core whose counter is far behind.
        let machine = Machine::new(110, 90);
        machine.is_distrusted.set(true);
        machine.jump.set(500u64.wrapping_neg());
        let read = |machine: &Machine| machine.read_after(1);
        race(machine, [read, read]).0.read_after(0);
    });
}
