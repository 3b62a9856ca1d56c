//! Shares the current [`Line`] among threads, so that no reader ever waits.
//!
//! The line is behind a sequence lock whose readers do not spin. A reader that finds the line used
//! up, or being written, takes its time from the OS clock. The first of them to make `version` odd
//! writes the next line. If that thread is suspended, or left behind by a `fork`, the others go on
//! reading the OS clock: slower, and as right.
//!
//! No reading is lower than one that happened before it:
//! - within a line, because the counter only rises;
//! - after a line, because a reading of the OS clock is raised to where that line ended;
//! - after a reading of the OS clock, because it is put in `floor`, which bounds every reading.
//!
//! The counter is read without a fence, so across threads that holds only to some nanoseconds.

use super::line::{Line, Sample, nanos_in};
use crate::sync::{AtomicU64, Ordering, fence};

/// A sample that took longer was interrupted, and would put the line off by as much.
const SLOWEST_SAMPLE_NANOS: u64 = 10_000;

/// The two clocks of a machine.
pub(super) trait Sources {
    /// The counter, which is quick to read, but drifts and can restart.
    fn count(&self) -> u64;
    /// The counter's rough rate: the nanoseconds in 2³² counts. Not zero.
    fn calibrated_rate(&self) -> u64;
    /// The OS clock, which never goes back.
    fn os_nanos(&self) -> u64;
}

/// One cache line, which is written about 40 times a second. All zeros is a clock yet to be read.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct SteeredClock {
    /// Twice the number of lines published, plus one while the next is being written.
    version: AtomicU64,
    /// The latest reading that did not come from a line. Relaxed: it is only ever raised, and a
    /// reader needs only the values that happened before it.
    floor: AtomicU64,
    /// Relaxed: `version` and the fences order these.
    line: [AtomicU64; Line::WORDS],
}

impl SteeredClock {
    #[cfg(not(penstock_loom))]
    pub(super) const fn new() -> Self {
        let line = [const { AtomicU64::new(0) }; Line::WORDS];
        Self { version: AtomicU64::new(0), floor: AtomicU64::new(0), line }
    }

    #[inline]
    pub(super) fn now(&self, sources: &impl Sources) -> u64 {
        let count = sources.count();
        match self.current::<{ Line::WORDS_FOR_TIME }>().and_then(|(_, line)| line.at(count)) {
            Some(nanos) => nanos.max(self.floor.load(Ordering::Relaxed)),
            None => self.steer(sources),
        }
    }

    /// A reading of the OS clock, or the latest such reading if that is later.
    pub(super) fn raise_floor(&self, nanos: u64) -> u64 {
        self.floor.fetch_max(nanos, Ordering::Relaxed).max(nanos)
    }

    /// The line and its version, unless it is being written. Only its first `N` words are read.
    #[inline]
    fn current<const N: usize>(&self) -> Option<(u64, Line)> {
        // Acquire, with the last store in `publish`: the words are no older than the version.
        let version = self.version.load(Ordering::Acquire) & !1;
        let word = |at: usize| if at < N { self.line[at].load(Ordering::Relaxed) } else { 0 };
        let words = core::array::from_fn(word);
        // Acquire, with the fence in `publish`: a word of a later line shows in the version.
        fence(Ordering::Acquire);
        // Acquire, with the swap in `publish`: who finds the line gone finds its end in `floor`.
        (self.version.load(Ordering::Acquire) == version)
            .then(|| (version, Line::from_words(words)))
    }

    /// Reads the OS clock, and publishes the next line if nobody else has.
    #[cold]
    #[inline(never)]
    fn steer(&self, sources: &impl Sources) -> u64 {
        let current = self.current::<{ Line::WORDS }>();
        let (before, nanos, after) = (sources.count(), sources.os_nanos(), sources.count());
        let Some((version, line)) = current else { return self.raise_floor(nanos) };
        if let Some(nanos) = line.at(after) {
            return nanos.max(self.floor.load(Ordering::Relaxed));
        }
        let sample = Sample { count: after, nanos };
        let now = self.raise_floor(line.handover(sample));
        let calibrated = sources.calibrated_rate();
        if nanos_in(after.wrapping_sub(before), calibrated) <= SLOWEST_SAMPLE_NANOS {
            self.publish(version, line.next(sample, calibrated));
        }
        now
    }

    /// Replaces the line of `version`, unless another thread has begun to.
    fn publish(&self, version: u64, line: Line) {
        // Release: see `current`.
        let claim = self.version.compare_exchange(
            version,
            version + 1,
            Ordering::Release,
            Ordering::Relaxed,
        );
        if claim.is_ok() {
            // Release, here and below: see `current`.
            fence(Ordering::Release);
            for (word, value) in self.line.iter().zip(line.to_words()) {
                word.store(value, Ordering::Relaxed);
            }
            self.version.store(version + 2, Ordering::Release);
        }
    }
}

#[cfg(all(test, not(penstock_loom)))]
mod tests {
    use core::cell::Cell;

    use super::*;

    const MICRO: u64 = 1_000;
    const MILLI: u64 = 1_000_000;
    const SECOND: u64 = 1_000_000_000;
    const HOUR: u64 = 3_600 * SECOND;

    /// A machine whose counter was calibrated at 3 GHz, and runs `ppm` faster than that.
    #[derive(Default)]
    struct Machine {
        clock: SteeredClock,
        nanos: Cell<u64>,
        millionths_of_counts: Cell<u128>,
        ppm: Cell<i64>,
        /// How long the thread is suspended after it reads the OS clock.
        interruption: Cell<u64>,
        os_reads: Cell<u64>,
        latest: Cell<u64>,
    }

    impl Sources for Machine {
        fn count(&self) -> u64 {
            (self.millionths_of_counts.get() / 1_000_000) as u64
        }

        fn calibrated_rate(&self) -> u64 {
            (1 << 32) / 3
        }

        fn os_nanos(&self) -> u64 {
            self.os_reads.update(|reads| reads + 1);
            let nanos = self.nanos.get();
            self.run(30 + self.interruption.take());
            nanos
        }
    }

    impl Machine {
        fn with_drift(ppm: i64) -> Self {
            let machine = Self { ppm: Cell::new(ppm), ..Self::default() };
            machine.run(HOUR);
            machine
        }

        fn run(&self, nanos: u64) {
            let counted = u128::from(nanos) * 3 * (1_000_000 + self.ppm.get()) as u128;
            self.nanos.update(|now| now + nanos);
            self.millionths_of_counts.update(|count| count + counted);
        }

        /// Reads the clock at each `step` for `span`, and tells how far off it was at worst.
        fn worst_error(&self, span: u64, step: u64) -> u64 {
            let read = |_| {
                self.run(step);
                let (truth, reading) = (self.nanos.get(), self.clock.now(self));
                assert!(reading >= self.latest.replace(reading), "the clock went back");
                reading.abs_diff(truth)
            };
            (0..span / step).map(read).max().unwrap()
        }
    }

    #[test]
    fn a_day_of_drift_either_way_stays_within_50_microseconds() {
        let machine = Machine::with_drift(50);
        for hour in 0..24 {
            assert!(machine.worst_error(SECOND, 100 * MICRO) < 50 * MICRO);
            machine.ppm.set(if hour < 12 { 50 } else { -50 });
            assert!(machine.worst_error(60 * SECOND, 7 * MILLI) < 50 * MICRO);
            assert!(machine.worst_error(HOUR, HOUR) < 50 * MICRO);
        }
    }

    #[test]
    fn a_slew_that_keeps_reversing_stays_within_50_microseconds() {
        let machine = Machine::with_drift(0);
        for turn in 0..200 {
            machine.ppm.set(if turn % 2 == 0 { 500 } else { -500 });
            assert!(machine.worst_error((turn + 1) * MILLI, 50 * MICRO) < 50 * MICRO);
        }
    }

    #[test]
    fn a_calibration_that_is_a_tenth_off_does_no_harm() {
        for ppm in [100_000, -100_000] {
            assert!(Machine::with_drift(ppm).worst_error(SECOND, 10 * MICRO) < 50 * MICRO);
        }
    }

    #[test]
    fn a_violent_slew_never_turns_the_clock_back_and_is_soon_followed() {
        let machine = Machine::with_drift(0);
        for ppm in [0, 90_000, 0, -90_000, 90_000, -90_000, 0] {
            machine.ppm.set(ppm);
            assert!(machine.worst_error(100 * MILLI, 10 * MICRO) < 6 * MILLI);
            assert!(machine.worst_error(100 * MILLI, 10 * MICRO) < 50 * MICRO);
        }
    }

    #[test]
    fn an_hour_asleep_has_passed_though_the_counter_restarts() {
        let machine = Machine::with_drift(50);
        machine.worst_error(SECOND, MILLI);
        machine.run(HOUR);
        machine.millionths_of_counts.set(0);
        assert!(machine.worst_error(SECOND, 10 * MICRO) < 50 * MICRO);
    }

    #[test]
    fn an_hour_asleep_shows_within_a_line_if_the_counter_stood_still() {
        let machine = Machine::with_drift(50);
        machine.worst_error(SECOND, MILLI);
        machine.nanos.update(|now| now + HOUR);
        machine.worst_error(25 * MILLI, MILLI);
        assert!(machine.worst_error(SECOND, 10 * MICRO) < 50 * MICRO);
    }

    #[test]
    fn counters_that_disagree_between_cores_cannot_run_the_clock_ahead() {
        let machine = Machine::with_drift(0);
        let skew = 3 * 1_000_000 * u128::from(SECOND);
        for _ in 0..1_000 {
            machine.millionths_of_counts.update(|count| count + skew);
            assert!(machine.worst_error(MICRO, MICRO) < 7 * MILLI);
            machine.millionths_of_counts.update(|count| count - skew);
            assert!(machine.worst_error(MICRO, MICRO) < 7 * MILLI);
        }
    }

    #[test]
    fn an_interrupted_sample_is_not_steered_by() {
        let machine = Machine::with_drift(50);
        machine.worst_error(SECOND, MILLI);
        machine.interruption.set(MILLI);
        assert!(machine.worst_error(SECOND, 10 * MICRO) < 50 * MICRO);
    }

    #[test]
    fn a_publisher_that_never_finishes_stops_nobody() {
        let machine = Machine::with_drift(50);
        machine.worst_error(SECOND, MILLI);
        machine.clock.version.fetch_add(1, Ordering::Relaxed);
        assert!(machine.worst_error(60 * SECOND, MILLI) < 50 * MICRO);
    }

    #[test]
    fn a_steady_counter_needs_the_os_clock_40_times_a_second() {
        let machine = Machine::with_drift(50);
        machine.worst_error(SECOND, 10 * MICRO);
        assert!((40..45).contains(&machine.os_reads.get()), "{:?}", machine.os_reads);
    }
}
