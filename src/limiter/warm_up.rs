use core::convert::Infallible;
use core::time::Duration;

use super::reservation::{Reservation, Undo};
use crate::config_error::{ConfigError, or_panic};
use crate::denied::Denied;
use crate::limit::{Control, Limit, Receipt, Waited, use_clock};
use crate::rule::{Ask, Quota, Ramp, Usage, Warmth};
use crate::sync::{AtomicU128, Ordering, update_wide};
use crate::time::{Clock, SystemClock, Timestamp};

/// A rate that starts at a third and climbs with use, like Guava's `SmoothWarmingUp`.
///
/// Callers that keep waiting for it bring it to the full rate in the warm-up period, and that much
/// idleness makes it cold again. It starts cold. It stores no burst: a call goes once earlier calls
/// are paid for, and the quota's burst only caps the size of one call.
///
/// ```
/// use std::time::Duration;
/// use penstock::{Quota, Timestamp, WarmUp};
///
/// let backend = WarmUp::new(Quota::per_second(2), Duration::from_secs(4));
/// let wait = || backend.reserve_on_credit_at(1, Duration::MAX, Timestamp::ZERO).unwrap().delay();
/// assert_eq!([wait(), wait()], [Duration::ZERO, Duration::from_millis(1_375)]);
/// ```
///
/// All the time for which a call could have gone and none came is idle. So one that is called slowly,
/// or polled with `try_acquire` now and then, never warms up: block on it, reserve, or put it behind
/// a queue, `Fair` or a paced stream or sink. Those that come back up to 20 ms after they were told
/// to are counted as on time, and get the permits of that time together. Through them, a span t on
/// the clock holds what t + 20 ms allows at most.
///
/// With nothing stored, it has nothing for a [`Headroom`](crate::Headroom) to keep.
#[derive(Debug)]
pub struct WarmUp<C = SystemClock> {
    /// A [`Warmth`], in ticks. The high half is when all debt is paid. The low half is the time
    /// stored then: the whole warm-up period when cold, and never more.
    state: AtomicU128,
    rule: Ramp,
    quota: Quota,
    clock: C,
}

impl WarmUp {
    /// A cold limiter that takes `warm_up` to reach the quota's rate.
    ///
    /// # Panics
    /// If `warm_up` is zero or above a year.
    #[track_caller]
    pub fn new(quota: Quota, warm_up: Duration) -> Self {
        or_panic(Self::try_new(quota, warm_up))
    }

    /// [`WarmUp::new`] for periods from configuration.
    ///
    /// # Errors
    /// If `warm_up` is zero or above a year.
    pub fn try_new(quota: Quota, warm_up: Duration) -> Result<Self, ConfigError> {
        let rule = Ramp::new(quota, warm_up)?;
        Ok(Self { state: AtomicU128::new(rule.cold().pack()), rule, quota, clock: SystemClock })
    }

    /// Reads `clock` instead of the system's.
    pub fn with_clock<C: Clock>(self, clock: C) -> WarmUp<C> {
        WarmUp { state: self.state, rule: self.rule, quota: self.quota, clock }
    }
}

impl<C: Clock> WarmUp<C> {
    /// The quota whose rate it reaches when it is warm.
    pub const fn quota(&self) -> Quota {
        self.quota
    }

    /// Books any number of permits, due as soon as earlier calls are paid for.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{ManualClock, Quota, WarmUp};
    ///
    /// let backend = WarmUp::new(Quota::per_second(2), Duration::from_secs(4));
    /// let backend = backend.with_clock(ManualClock::new());
    /// assert_eq!(backend.reserve_on_credit(1, Duration::ZERO)?.delay(), Duration::ZERO);
    /// assert!(backend.reserve_on_credit(1, Duration::from_secs(1)).is_err(), "still cold");
    /// # Ok::<(), penstock::Denied>(())
    /// ```
    ///
    /// # Errors
    /// If the wait would be longer than `max_wait`. Nothing is booked.
    pub fn reserve_on_credit(&self, n: u64, max_wait: Duration) -> Result<Reservation<'_>, Denied> {
        self.reserve_on_credit_at(n, max_wait, self.now())
    }

    /// [`reserve_on_credit`](WarmUp::reserve_on_credit) at `now`.
    ///
    /// # Errors
    /// If the wait would be longer than `max_wait`. Nothing is booked.
    pub fn reserve_on_credit_at(
        &self,
        n: u64,
        max_wait: Duration,
        now: Timestamp,
    ) -> Result<Reservation<'_>, Denied> {
        let (receipt, due) = self.book(Ask::on_credit(n, max_wait), now)?;
        Ok(Reservation::new(&self.state, receipt, now, due))
    }

    fn warmth(&self) -> Warmth {
        // Relaxed: the word publishes no other memory.
        Warmth::unpack(self.state.load(Ordering::Relaxed))
    }

    fn book(&self, ask: Ask, now: Timestamp) -> Result<(Receipt, Timestamp), Denied> {
        if ask.take == 0 {
            return Ok((Receipt::default(), now));
        }
        let step = |word| self.rule.book(Warmth::unpack(word), ask, now).map(Warmth::pack);
        let change = update_wide(&self.state, step)?;
        Ok((Receipt::wide(change), self.rule.due(Warmth::unpack(change.before), now)))
    }
}

impl<C: Clock> Limit for WarmUp<C> {
    use_clock!();

    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.take_at(n, 0, now).map(drop)
    }

    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        if n == 0 {
            return Ok(());
        }
        self.rule.book(self.warmth(), Ask::prepaid(n, Duration::ZERO), now).map(drop)
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        self.check_at(1, now).map_or(0, |()| self.rule.burst())
    }

    fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        self.take_waited_at(n, Waited::until(now).keeping(keep), now)
    }

    fn take_waited_at(&self, n: u64, waited: Waited, now: Timestamp) -> Result<Receipt, Denied> {
        // As a reservation that was made at `due`, and has come up by now.
        let (due, need) = (waited.due, n.saturating_add(waited.kept()));
        let max_wait = now.saturating_duration_since(due);
        let booked = self.book(Ask { take: n, need, max_wait }, due);
        booked.map(|(receipt, _)| receipt).map_err(|denied| denied.counted_from(now, due))
    }

    fn undo(&self, receipt: Receipt) -> bool {
        self.state.undo(receipt)
    }

    fn book_at(&self, n: u64, max_wait: Duration, now: Timestamp) -> Result<Timestamp, Denied> {
        self.book(Ask::prepaid(n, max_wait), now).map(|(_, due)| due)
    }
}

/// Until earlier calls are paid for, the whole burst shows as used. A reset makes it as it was made:
/// cold, and ready for a call.
impl<C: Clock> Control for WarmUp<C> {
    fn usage_at(&self, now: Timestamp) -> Usage {
        let unpaid = self.rule.due(self.warmth(), now).saturating_duration_since(now);
        let burst = self.rule.burst();
        Usage::new(if unpaid.is_zero() { 0 } else { burst }, burst, unpaid)
    }

    fn reset_at(&self, _: Timestamp) {
        let Ok(_) = update_wide::<Infallible>(&self.state, |_| Ok(self.rule.cold().pack()));
    }
}
