//! A line of tasks of which only the first is awake to what they all wait for.

use core::future::poll_fn;
use core::panic::AssertUnwindSafe;
use core::task::Poll;

use tokio::sync::{Mutex, MutexGuard};
use tokio::task::coop::unconstrained;

use super::Signal;

/// The mutex guards no data, so its owner is as safe to unwind through as it is without it.
#[derive(Default)]
pub(crate) struct Turnstile(AssertUnwindSafe<Mutex<()>>);

impl Turnstile {
    /// Waits to be first, in the order of first polls. Dropping the future or the turn moves the
    /// line on.
    pub(crate) async fn turn(&self) -> MutexGuard<'_, ()> {
        // tokio may make a task that has spent its budget yield before it joins, and be overtaken.
        unconstrained(self.0.lock()).await
    }

    /// Waits its turn, and then until `look` gives a value. `signal` tells when to look again.
    pub(crate) async fn wait_for<T>(
        &self,
        signal: &Signal,
        mut look: impl FnMut() -> Option<T>,
    ) -> T {
        let _turn = self.turn().await;
        let mut listener = None;
        poll_fn(|cx| {
            // The task may have a new waker.
            listener = None;
            let found = look().or_else(|| {
                listener = Some(signal.listen(cx.waker()));
                look()
            });
            found.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
