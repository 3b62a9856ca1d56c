//! The clocks that follow real time.

use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use super::{Clock, SystemClock, Timestamp, park_for};
use crate::sync::spin_loop;

/// One for the process: making a `quanta::Clock` runs CPUID, which traps in a virtual machine.
static COUNTER: OnceLock<Counter> = OnceLock::new();

struct Counter {
    source: quanta::Clock,
    first_count: u64,
    first_nanos: u64,
    /// In 32.32 fixed point. Scaling here saves a call that does not inline across crates.
    nanos_per_count: u64,
}

impl Counter {
    fn calibrate() -> Self {
        let source = quanta::Clock::new();
        let nanos_per_count = source.delta_as_nanos(0, 1 << 32);
        let first_nanos = unix_time().as_nanos();
        Self { first_count: source.raw(), first_nanos, nanos_per_count, source }
    }
}

fn unix_time() -> Timestamp {
    Timestamp::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl SystemClock {
    /// Calibrates the clock now, so that the first limited call does not have to.
    ///
    /// That takes about a millisecond, and 200 ms at most, once in a process.
    pub fn init() {
        COUNTER.get_or_init(Counter::calibrate);
    }
}

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> Timestamp {
        let counter = COUNTER.get_or_init(Counter::calibrate);
        let counts = counter.source.raw().saturating_sub(counter.first_count);
        let nanos = (u128::from(counts) * u128::from(counter.nanos_per_count)) >> 32;
        Timestamp::from_nanos(counter.first_nanos.wrapping_add(nanos as u64))
    }
}

/// The operating system's monotonic clock, starting from Unix time.
///
/// It is slower to read than [`SystemClock`], and does not depend on the CPU's counter.
#[derive(Clone, Copy, Debug, Default)]
pub struct StdClock;

impl Clock for StdClock {
    fn now(&self) -> Timestamp {
        static START: OnceLock<(Timestamp, Instant)> = OnceLock::new();
        let (unix, instant) = START.get_or_init(|| (unix_time(), Instant::now()));
        *unix + instant.elapsed()
    }
}

/// [`SystemClock`] with precise waits: it sleeps short, and spins for the last 250 µs.
///
/// A plain sleep wakes tens of microseconds late. This one spends CPU to wake on time.
///
/// ```
/// use penstock::{Limit, PreciseClock, Quota, TokenBucket};
///
/// let pacer = TokenBucket::new(Quota::per_second(2_000).with_burst(1)).with_clock(PreciseClock);
/// for _ in 0..3 {
///     pacer.acquire_blocking(1)?;
/// }
/// # Ok::<(), penstock::Denied>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct PreciseClock;

impl Clock for PreciseClock {
    #[inline]
    fn now(&self) -> Timestamp {
        SystemClock.now()
    }

    fn park_until(&self, deadline: Timestamp) {
        const SPIN: Duration = Duration::from_micros(250);
        let remaining = deadline.saturating_duration_since(self.now());
        if remaining > SPIN {
            return park_for(remaining - SPIN);
        }
        while self.now() < deadline {
            spin_loop();
        }
    }
}
