//! What an operator can ask of any limit.

use super::Limit;
use crate::rule::Usage;
use crate::time::Timestamp;

/// A limit whose usage can be read and reset, for an admin page or a login flow.
pub trait Control: Limit {
    /// How much of the limit is used at `now`, and for how long it is paused. It changes nothing.
    fn usage_at(&self, now: Timestamp) -> Usage;

    /// Makes the limit full at `now`: it forgets what was used, whenever that was stamped, and ends
    /// a pause. An operator's stop or ban stays in force.
    ///
    /// Like a refund, this steps outside the limit by what it forgets. Reservations that are
    /// already made keep their times.
    fn reset_at(&self, now: Timestamp);

    /// [`usage_at`](Control::usage_at) the current time.
    ///
    /// ```
    /// use penstock::{Control, Limit, ManualClock, Quota, TokenBucket};
    ///
    /// let limit = TokenBucket::new(Quota::per_second(10)).with_clock(ManualClock::new());
    /// assert!(limit.try_acquire(4).is_ok());
    /// let usage = limit.usage();
    /// assert_eq!((usage.used(), usage.remaining()), (4, 6));
    /// ```
    fn usage(&self) -> Usage {
        self.usage_at(self.now())
    }

    /// [`reset_at`](Control::reset_at) the current time.
    ///
    /// ```
    /// use penstock::{Control, Limit, ManualClock, Quota, TokenBucket};
    ///
    /// let logins = TokenBucket::new(Quota::per_hour(5)).with_clock(ManualClock::new());
    /// assert!(logins.try_acquire(5).is_ok());
    /// logins.reset();
    /// assert_eq!(logins.available(), 5);
    /// ```
    fn reset(&self) {
        self.reset_at(self.now());
    }
}
