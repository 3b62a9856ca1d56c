//! A cap on work in flight.

mod places;

#[cfg(feature = "alloc")]
use alloc::sync::Arc;
use core::fmt;
#[cfg(feature = "std")]
use core::time::Duration;

use places::{FULL, MAX_COUNT, Places};

use crate::config_error::{ConfigError, or_panic};
use crate::denied::Denied;
use crate::time::{Clock, SystemClock};

/// A cap on work in flight, like Hystrix's semaphore isolation.
///
/// It limits how many callers are inside at once, and not how often they come. Whatever a caller did
/// before leaving is visible to those who enter afterwards.
///
/// ```
/// use penstock::Bulkhead;
///
/// let database = Bulkhead::new(1);
/// let guard = database.try_enter()?;
/// assert!(database.try_enter().is_err());
/// drop(guard);
/// assert!(database.try_enter().is_ok());
/// # Ok::<(), penstock::Denied>(())
/// ```
pub struct Bulkhead<C = SystemClock> {
    pub(crate) places: Places,
    /// Only timeouts read it.
    #[cfg_attr(not(feature = "std"), expect(dead_code))]
    clock: C,
}

/// A place in a [`Bulkhead`], given up when this is dropped, in a panic too.
#[must_use = "the place is given up at once if the guard is not kept"]
pub struct Guard<'a>(pub(crate) &'a Places);

/// A [`Guard`] that keeps its bulkhead alive, to move into another thread or task.
#[cfg(feature = "alloc")]
#[must_use = "the place is given up at once if the guard is not kept"]
pub struct OwnedGuard<C = SystemClock>(Arc<Bulkhead<C>>);

impl Bulkhead {
    /// Lets `max` callers in at once.
    ///
    /// # Panics
    /// If `max` is zero or above 10⁹.
    #[track_caller]
    pub fn new(max: usize) -> Self {
        or_panic(Self::try_new(max))
    }

    /// [`Bulkhead::new`] for sizes from configuration.
    ///
    /// # Errors
    /// If `max` is zero or above 10⁹.
    pub fn try_new(max: usize) -> Result<Self, ConfigError> {
        ConfigError::check_size("bulkhead size", max, MAX_COUNT)?;
        Ok(Self { places: Places::new(max), clock: SystemClock })
    }

    /// Measures timeouts on `clock` instead of the system's.
    pub fn with_clock<C: Clock>(self, clock: C) -> Bulkhead<C> {
        Bulkhead { places: self.places, clock }
    }
}

impl<C> Bulkhead<C> {
    /// Enters if a place is free and no waiter is due to get it.
    ///
    /// # Errors
    /// If not. The refusal has no retry time.
    #[inline]
    pub fn try_enter(&self) -> Result<Guard<'_>, Denied> {
        if self.places.try_enter() { Ok(Guard(&self.places)) } else { Err(FULL) }
    }

    /// [`try_enter`](Bulkhead::try_enter), with a guard that borrows nothing.
    ///
    /// # Errors
    /// If no place is free.
    #[cfg(feature = "alloc")]
    pub fn try_enter_owned(self: &Arc<Self>) -> Result<OwnedGuard<C>, Denied> {
        self.try_enter().map(|guard| self.own(guard))
    }

    /// How many callers are inside.
    pub fn in_flight(&self) -> usize {
        self.places.counts().0 as usize
    }

    /// How many callers are waiting to enter.
    pub fn waiters(&self) -> usize {
        self.places.counts().1 as usize
    }

    /// The most callers that can be inside.
    pub fn capacity(&self) -> usize {
        self.places.max as usize
    }

    #[cfg(feature = "alloc")]
    pub(crate) fn own(self: &Arc<Self>, guard: Guard<'_>) -> OwnedGuard<C> {
        core::mem::forget(guard);
        OwnedGuard(self.clone())
    }
}

#[cfg(feature = "std")]
impl<C: Clock> Bulkhead<C> {
    /// Lets at most `max_waiters` callers wait, and refuses the rest at once. By default any may.
    #[must_use]
    pub fn with_max_waiters(mut self, max_waiters: usize) -> Self {
        self.places.max_waiters = max_waiters.min(MAX_COUNT) as u64;
        self
    }

    /// Blocks the thread until it is inside. Waiters keep no order among themselves.
    ///
    /// # Errors
    /// If too many callers are waiting already.
    pub fn enter_blocking(&self) -> Result<Guard<'_>, Denied> {
        self.try_enter().or_else(|_| {
            let mut waiter = self.places.start_waiting()?;
            Ok(self.places.on_leave.wait_for(|| waiter.try_enter().then(|| Guard(&self.places))))
        })
    }

    /// [`enter_blocking`](Bulkhead::enter_blocking), for at most `timeout`.
    ///
    /// # Errors
    /// If too many callers are waiting already, or the time is up.
    pub fn enter_blocking_timeout(&self, timeout: Duration) -> Result<Guard<'_>, Denied> {
        self.try_enter().or_else(|_| {
            let deadline = self.clock.now() + timeout;
            let mut waiter = self.places.start_waiting()?;
            let _listener = self.places.on_leave.listen(&crate::sync::this_thread());
            while !waiter.try_enter() {
                if self.clock.now() >= deadline {
                    return Err(FULL);
                }
                self.clock.park_until(deadline);
            }
            Ok(Guard(&self.places))
        })
    }

    /// [`enter_blocking`](Bulkhead::enter_blocking), with a guard that borrows nothing.
    ///
    /// # Errors
    /// If too many callers are waiting already.
    pub fn enter_owned_blocking(self: &Arc<Self>) -> Result<OwnedGuard<C>, Denied> {
        self.enter_blocking().map(|guard| self.own(guard))
    }

    /// [`enter_blocking_timeout`](Bulkhead::enter_blocking_timeout), with a guard that borrows nothing.
    ///
    /// # Errors
    /// If too many callers are waiting already, or the time is up.
    pub fn enter_owned_blocking_timeout(
        self: &Arc<Self>,
        timeout: Duration,
    ) -> Result<OwnedGuard<C>, Denied> {
        self.enter_blocking_timeout(timeout).map(|guard| self.own(guard))
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.leave();
    }
}

#[cfg(feature = "alloc")]
impl<C> Drop for OwnedGuard<C> {
    fn drop(&mut self) {
        self.0.places.leave();
    }
}

impl<C> fmt::Debug for Bulkhead<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bulkhead")
            .field("capacity", &self.capacity())
            .field("in_flight", &self.in_flight())
            .field("waiters", &self.waiters())
            .finish()
    }
}

impl fmt::Debug for Guard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}

#[cfg(feature = "alloc")]
impl<C> fmt::Debug for OwnedGuard<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedGuard").field(&self.0).finish()
    }
}
