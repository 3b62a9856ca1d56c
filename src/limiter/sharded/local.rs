use core::fmt;

use super::Sharded;
use super::stash::Lease;
use crate::denied::Denied;
use crate::limit::Limit;
use crate::time::{Clock, SystemClock, Timestamp};

/// One thread's handle on a [`Sharded`] limit. The common call is a comparison and a subtraction.
///
/// Dropping it leaves its unspent permits to the next handle.
pub struct Local<C = SystemClock> {
    lease: Lease,
    /// The slot that this handle has claimed, if one was free.
    seat: Option<usize>,
    shared: Sharded<C>,
}

impl<C: Clock> Local<C> {
    pub(super) fn new(shared: Sharded<C>) -> Self {
        let claimed =
            shared.pool.seats.iter().enumerate().find_map(|(seat, stash)| {
                stash.claim(stash.look()).map(|lease| (Some(seat), lease))
            });
        let (seat, lease) = claimed.unwrap_or_default();
        Self { lease, seat, shared }
    }

    /// Takes `n` permits, or none.
    ///
    /// # Errors
    /// If this handle's lease and the shared bucket together hold too few.
    #[inline]
    pub fn try_acquire(&mut self, n: u64) -> Result<(), Denied> {
        if n <= self.lease.permits {
            self.lease.permits -= n;
            return Ok(());
        }
        self.acquire_slowly(n)
    }

    /// [`try_acquire`](Local::try_acquire) at `now`.
    ///
    /// # Errors
    /// If this handle's lease and the shared bucket together hold too few.
    #[inline]
    pub fn try_acquire_at(&mut self, n: u64, now: Timestamp) -> Result<(), Denied> {
        if n == 0 {
            return Ok(());
        }
        if n <= self.lease.permits && self.serves(now) {
            self.lease = Lease { permits: self.lease.permits - n, latest: now };
            return Ok(());
        }
        self.draw(n, now)
    }

    #[inline]
    fn serves(&self, now: Timestamp) -> bool {
        self.lease.latest <= now && now <= Timestamp::HORIZON
    }

    #[cold]
    #[inline(never)]
    fn acquire_slowly(&mut self, n: u64) -> Result<(), Denied> {
        match self.seat {
            Some(_) => self.draw(n, self.shared.now()),
            None => self.shared.try_acquire(n),
        }
    }

    #[inline(never)]
    fn draw(&mut self, n: u64, now: Timestamp) -> Result<(), Denied> {
        match self.seat {
            Some(_) if self.serves(now) => self.shared.pool.draw(&mut self.lease, n, now),
            Some(_) => self.shared.pool.bucket.try_acquire_at(n, now),
            None => self.shared.try_acquire_at(n, now),
        }
    }
}

impl<C> Drop for Local<C> {
    fn drop(&mut self) {
        if let Some(seat) = self.seat {
            self.shared.pool.seats[seat].deposit(&self.lease);
        }
    }
}

impl<C> fmt::Debug for Local<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Local").field("leased", &self.lease.permits).finish_non_exhaustive()
    }
}
