use alloc::sync::Arc;
use core::ops::RangeInclusive;
use core::time::Duration;

use crate::sync::{AtomicU64, Ordering};
use crate::time::{Clock, SystemClock, SystemReading, Timestamp};

/// An estimate of a remote server's clock, such as an exchange's. That server is the *venue*.
///
/// It reads as the earliest time, by the venue's clock, at which a message that leaves now can arrive
/// there. The message arrives at most a [`margin`](VenueClock::margin) later, as long as the network
/// and the two clocks keep within the bounds given to [`new`](VenueClock::new). A
/// [`VenueLimit`](crate::VenueLimit) allows for that margin. Clones share one time.
///
/// ```
/// use std::time::Duration;
/// use penstock::{Clock, ManualClock, Timestamp, VenueClock};
///
/// let (ms, ours) = (Duration::from_millis, ManualClock::new());
/// let venues = VenueClock::new(ms(10)..=ms(50), ms(4)).with_clock(&ours);
/// assert_eq!(venues.margin(), ms(48));
///
/// assert!(venues.sync(Timestamp::ZERO + ms(9_000), ms(12)));
/// ours.advance(ms(500));
/// assert_eq!(venues.now(), Timestamp::ZERO + ms(9_000 + 500 + 10 - 4));
/// ```
#[derive(Clone, Debug)]
pub struct VenueClock<C = SystemClock> {
    /// The bits of an `i64`: nanoseconds to add to `clock`. Relaxed: it publishes no other memory.
    offset: Arc<AtomicU64>,
    fastest: Duration,
    slowest: Duration,
    drift: Duration,
    clock: C,
}

impl VenueClock {
    /// A clock for a venue that is `round_trip` away, from the fastest way there and back to the
    /// slowest way there and back. Count the time from a grant to its write as part of the way.
    /// The range's ends may come in either order.
    ///
    /// `drift` is the most that the venue's clock can gain or lose between two
    /// [`sync`](VenueClock::sync)s, plus the unit in which it tells the time. Clocks that differ by
    /// 100 ppm drift 6 ms in a minute. Until the first `sync`, this reads as the local clock does.
    pub fn new(round_trip: RangeInclusive<Duration>, drift: Duration) -> Self {
        let (one, other) = round_trip.into_inner();
        let (fastest, slowest) = (one.min(other), one.max(other));
        Self { offset: Arc::new(AtomicU64::new(0)), fastest, slowest, drift, clock: SystemClock }
    }

    /// Follows `clock` between syncs, instead of the system's. Call it before the first sync.
    pub fn with_clock<C: Clock>(self, clock: C) -> VenueClock<C> {
        let Self { offset, fastest, slowest, drift, .. } = self;
        VenueClock { offset, fastest, slowest, drift, clock }
    }
}

impl<C: Clock> VenueClock<C> {
    /// How long after this clock's reading a message that leaves then can arrive: the spread of the
    /// round trip, and the drift in both directions.
    pub fn margin(&self) -> Duration {
        (self.slowest - self.fastest).saturating_add(self.drift.saturating_mul(2))
    }

    /// Sets the clock by a reply that has just come, `round_trip` after its request left, and that
    /// says `venue_time`. Any moment will do, even one at a window's edge.
    ///
    /// A reply that was slower than the slowest round trip is too old to go by. It changes nothing,
    /// and the answer is `false`: ask again.
    #[must_use]
    pub fn sync(&self, venue_time: Timestamp, round_trip: Duration) -> bool {
        self.sync_at(venue_time, round_trip, self.clock.now())
    }

    /// [`sync`](VenueClock::sync) by a reply that came at `received` on the local clock.
    #[must_use]
    pub fn sync_at(
        &self,
        venue_time: Timestamp,
        round_trip: Duration,
        received: Timestamp,
    ) -> bool {
        let is_fresh = round_trip <= self.slowest;
        if is_fresh {
            // The reply's way here and a message's way there add up to one round trip.
            let earliest_arrival = venue_time + self.fastest - self.drift;
            let offset = earliest_arrival.nanos_since(received);
            self.offset.store(offset.cast_unsigned(), Ordering::Relaxed);
        }
        is_fresh
    }

    #[inline]
    fn offset(&self) -> i64 {
        self.offset.load(Ordering::Relaxed).cast_signed()
    }
}

impl<C: Clock> Clock for VenueClock<C> {
    #[inline]
    fn now(&self) -> Timestamp {
        self.now_sharing(&mut SystemReading::default())
    }

    #[inline]
    fn now_sharing(&self, system: &mut SystemReading) -> Timestamp {
        let local = self.clock.now_sharing(system);
        Timestamp::from_nanos(local.as_nanos().saturating_add_signed(self.offset()))
    }

    #[cfg(feature = "std")]
    fn park_until(&self, deadline: Timestamp) {
        let local = deadline.as_nanos().saturating_add_signed(self.offset().saturating_neg());
        self.clock.park_until(Timestamp::from_nanos(local));
    }
}
