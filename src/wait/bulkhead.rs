//! Entering a bulkhead from a task.

use std::sync::Arc;

use crate::denied::Denied;
use crate::limiter::{Bulkhead, Guard, OwnedGuard};

impl<C> Bulkhead<C> {
    /// Waits until the task is inside. Tasks enter in arrival order, and race with blocked threads.
    ///
    /// It needs no timer, and runs on any executor.
    ///
    /// # Errors
    /// If too many callers are waiting already.
    ///
    /// # Cancel safety
    /// A dropped future holds no place, and a place that was freed for it goes to the next waiter.
    /// One that is kept but no longer polled holds up the tasks behind it.
    pub async fn enter(&self) -> Result<Guard<'_>, Denied> {
        if let Ok(guard) = self.try_enter() {
            return Ok(guard);
        }
        let places = &self.places;
        let mut waiter = places.start_waiting()?;
        let look = || waiter.try_enter().then(|| Guard(places));
        Ok(places.tasks.wait_for(&places.on_leave, look).await)
    }

    /// [`enter`](Bulkhead::enter), with a guard that borrows nothing.
    ///
    /// # Errors
    /// If too many callers are waiting already.
    ///
    /// # Cancel safety
    /// As [`enter`](Bulkhead::enter).
    pub async fn enter_owned(self: &Arc<Self>) -> Result<OwnedGuard<C>, Denied> {
        self.enter().await.map(|guard| self.own(guard))
    }
}
