use super::Timestamp;

/// A source of time, given to a limiter with `with_clock`.
///
/// A reading may be earlier than the one before: limiters then grant less, never more.
pub trait Clock {
    /// The current time.
    fn now(&self) -> Timestamp;

    /// Blocks the calling thread until about `deadline`.
    ///
    /// It may return early, and should when the thread is unparked: callers read the clock again
    /// and loop. The default sleeps in real time, for at most 50 ms at once.
    #[cfg(feature = "std")]
    fn park_until(&self, deadline: Timestamp) {
        park_for(deadline.saturating_duration_since(self.now()));
    }
}

impl<C: Clock + ?Sized> Clock for &C {
    #[inline]
    fn now(&self) -> Timestamp {
        C::now(self)
    }

    #[cfg(feature = "std")]
    fn park_until(&self, deadline: Timestamp) {
        C::park_until(self, deadline);
    }
}

/// Refunds and raised limits wake nobody, so a long sleep is cut short to let the waiter look.
#[cfg(feature = "std")]
pub(crate) fn park_for(duration: core::time::Duration) {
    const LONGEST_SLEEP: core::time::Duration = core::time::Duration::from_millis(50);
    crate::sync::park_timeout(duration.min(LONGEST_SLEEP));
}

/// The default clock: the CPU's counter, read through `quanta`.
///
/// It starts from Unix time at its first reading and ignores later steps of the system time. It
/// drifts from the system time by some parts per million, up to about a second a day, so align
/// windows to a venue with the venue's own time. Where the counters of different cores cannot be
/// trusted to agree, use `StdClock`.
///
/// Without the `std` feature there is no time source, and this clock stands at zero: use the `_at`
/// calls, or give the limiter a [`Clock`] of your own.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

#[cfg(not(feature = "std"))]
impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::ZERO
    }
}
