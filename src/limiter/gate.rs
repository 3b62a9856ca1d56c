use core::time::Duration;

use crate::denied::{Denied, Reason};
use crate::limit::{Control, Feedback, Limit, Settle, use_clock};
use crate::rule::Usage;
use crate::sync::{AtomicU64, Ordering, const_fn};
use crate::time::{Clock, SystemClock, Timestamp};

const OPEN: Timestamp = Timestamp::ZERO;
const UNTIL_OPENED: Timestamp = Timestamp::from_nanos(u64::MAX);
/// Nobody knows when a closed gate will open. This is how soon a caller that polls should ask again.
const ASK_AGAIN: Duration = Duration::from_millis(50);

/// A kill switch: a limit that grants everything while it is open, and nothing while it is closed.
///
/// Put it anywhere in a group. While it is closed, threads, tasks and queues that wait for the group
/// go on waiting, and opening it wakes them. An open gate costs one load. It needs no heap and can
/// be a `static`. A [`reset`](Control::reset) of the gate opens it too.
///
/// ```
/// use penstock::{Gate, Limit, Quota, Reason, TokenBucket};
///
/// static TRADING: Gate = Gate::new();
///
/// let orders = (TokenBucket::new(Quota::per_second(100)), &TRADING);
/// TRADING.close();
/// assert_eq!(orders.try_acquire(1).unwrap_err().reason(), Reason::Closed);
/// TRADING.open();
/// assert!(orders.try_acquire(1).is_ok());
/// ```
///
/// A call that passed the gate just before it closed still goes. As with any limit, a call for zero
/// permits passes: to stop those too, put the gate in a [`PerCall`](crate::PerCall). A group reads
/// its first member's clock, so a gate that comes first needs the same clock as the rest.
#[derive(Debug)]
pub struct Gate<C = SystemClock> {
    /// Nothing passes before this time. Closing only raises it, and opening makes it [`OPEN`].
    ///
    /// Relaxed throughout: it publishes no other memory, and `Openings` orders the wake-ups.
    closed_until: AtomicU64,
    clock: C,
}

impl Gate {
    const_fn! {
        /// An open gate.
        pub fn new() -> Self {
            Self { closed_until: AtomicU64::new(OPEN.as_nanos()), clock: SystemClock }
        }
    }

    /// Reads `clock` instead of the system's.
    pub const fn with_clock<C: Clock>(self, clock: C) -> Gate<C> {
        Gate { closed_until: self.closed_until, clock }
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self::new()
    }
}

impl<C: Clock> Gate<C> {
    /// Grants nothing until [`open`](Gate::open).
    ///
    /// Calls are refused with [`Reason::Closed`], and told to ask again in 50 ms. A wait with a
    /// timeout waits all of its time, since the gate may open at any moment.
    ///
    /// ```
    /// use penstock::{Gate, Limit, Reason, Timestamp};
    ///
    /// let gate = Gate::new();
    /// gate.close();
    /// assert_eq!(gate.check_at(1, Timestamp::ZERO).unwrap_err().reason(), Reason::Closed);
    /// ```
    pub fn close(&self) {
        self.close_until(UNTIL_OPENED);
    }

    /// Grants nothing before `until`, unless it is opened sooner. It never shortens a closure.
    ///
    /// This is a pause: calls are refused with [`Reason::Paused`] and the time that is left, and a
    /// wait whose timeout is shorter gives up at once.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Gate, Limit, Timestamp};
    ///
    /// let (gate, minute) = (Gate::new(), Duration::from_secs(60));
    /// gate.close_until(Timestamp::ZERO + minute);
    /// assert_eq!(gate.check_at(1, Timestamp::ZERO).unwrap_err().retry_after(), Some(minute));
    /// assert!(gate.is_open_at(Timestamp::ZERO + minute));
    /// ```
    pub fn close_until(&self, until: Timestamp) {
        let until = if until > Timestamp::HORIZON { UNTIL_OPENED } else { until };
        self.closed_until.fetch_max(until.as_nanos(), Ordering::Relaxed);
    }

    /// Ends any closure, and wakes those who wait.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Gate, Timestamp};
    ///
    /// let gate = Gate::new();
    /// gate.close_until(Timestamp::ZERO + Duration::from_secs(60));
    /// gate.open();
    /// assert!(gate.is_open_at(Timestamp::ZERO));
    /// ```
    pub fn open(&self) {
        if self.closed_until.swap(OPEN.as_nanos(), Ordering::Relaxed) != OPEN.as_nanos() {
            #[cfg(feature = "std")]
            crate::sync::Openings::announce();
        }
    }

    /// Whether calls pass.
    pub fn is_open(&self) -> bool {
        self.check(1).is_ok()
    }

    /// [`is_open`](Gate::is_open) at `now`.
    pub fn is_open_at(&self, now: Timestamp) -> bool {
        self.check_at(1, now).is_ok()
    }

    #[inline]
    fn closed_until(&self) -> Timestamp {
        Timestamp::from_nanos(self.closed_until.load(Ordering::Relaxed))
    }

    /// Asks for the time only if the answer depends on it.
    #[inline]
    fn pass(&self, n: u64, now: impl FnOnce() -> Timestamp) -> Result<(), Denied> {
        match self.closed_until() {
            OPEN => Ok(()),
            _ if n == 0 => Ok(()),
            UNTIL_OPENED => Err(Denied::new(Reason::Closed, Some(ASK_AGAIN))),
            until => match now() {
                now if now < until => Err(Denied::until(Reason::Paused, until, now)),
                _ => Ok(()),
            },
        }
    }
}

impl<C: Clock> Limit for Gate<C> {
    use_clock!();

    #[inline]
    fn try_acquire(&self, n: u64) -> Result<(), Denied> {
        self.check(n)
    }

    #[inline]
    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.check_at(n, now)
    }

    #[inline]
    fn check(&self, n: u64) -> Result<(), Denied> {
        self.pass(n, || self.now())
    }

    #[inline]
    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.pass(n, || now)
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        if self.is_open_at(now) { u64::MAX } else { 0 }
    }
}

/// A gate keeps no count, so these do nothing. They let a group with a gate in it be settled.
impl<C: Clock> Settle for Gate<C> {
    fn charge_at(&self, _: u64, _: Timestamp) {}

    fn refund_at(&self, _: u64, _: Timestamp) {}
}

/// A pause is [`Gate::close_until`], and there is no count to raise.
impl<C: Clock> Feedback for Gate<C> {
    fn adopt_used_at(&self, _: u64, _: Timestamp) {}

    fn pause_until(&self, until: Timestamp) {
        self.close_until(until);
    }
}

/// A closure shows as a pause, of `Duration::MAX` if it has no end. A reset opens the gate.
impl<C: Clock> Control for Gate<C> {
    fn usage_at(&self, now: Timestamp) -> Usage {
        Usage::new(0, u64::MAX, Duration::ZERO).with_pause(match self.closed_until() {
            UNTIL_OPENED => Duration::MAX,
            until => until.saturating_duration_since(now),
        })
    }

    fn reset_at(&self, _: Timestamp) {
        self.open();
    }
}
