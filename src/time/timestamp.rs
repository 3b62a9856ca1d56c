use core::ops::{Add, AddAssign, Sub};
use core::time::Duration;

/// A moment, in nanoseconds since an origin of your choice.
///
/// The built-in clocks count from the Unix epoch, so their readings mix with Unix packet stamps.
/// Game ticks and replays may count from zero. Arithmetic saturates and never panics.
///
/// ```
/// use std::time::Duration;
/// use penstock::Timestamp;
///
/// // A venue reports Unix milliseconds.
/// let reported = Timestamp::ZERO + Duration::from_millis(1_800_000_000_000);
/// let later = reported + Duration::from_secs(2);
/// assert_eq!(later.saturating_duration_since(reported), Duration::from_secs(2));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    /// The origin.
    pub const ZERO: Self = Self(0);

    /// The last moment at which a limiter grants: in Unix time, the end of the year 2100.
    ///
    /// Later calls are refused with [`Reason::OutOfRange`](crate::Reason::OutOfRange).
    pub const HORIZON: Self = Self(4_133_980_800_000_000_000);

    /// The moment `nanos` nanoseconds after the origin.
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the origin.
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// Reads the [`SystemClock`](crate::SystemClock).
    #[cfg(feature = "std")]
    #[inline]
    pub fn now() -> Self {
        super::Clock::now(&super::SystemClock)
    }

    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    #[inline]
    pub const fn saturating_duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

#[inline]
pub(crate) const fn saturating_nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos() as u64)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(saturating_nanos(duration)))
    }
}

impl AddAssign<Duration> for Timestamp {
    #[inline]
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(saturating_nanos(duration)))
    }
}
