//! The two halves of an async wait: an attempt that books nothing, and the sleep before the next.

use core::pin::Pin;
use core::task::{Context, Poll, ready};
use core::time::Duration;
use std::boxed::Box;

use tokio::time::{Sleep, sleep};

use crate::denied::Denied;
use crate::limit::Limit;

/// Refunds, raised limits and a `ManualClock` wake no task, so a long sleep is cut short. This is a
/// whole number of tokio's ticks, so the cuts add no rounding.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// Sleeps for `wait` or less. The caller looks again afterwards.
pub(crate) fn doze(wait: Duration) -> Sleep {
    sleep(wait.min(LONGEST_SLEEP))
}

pub(super) enum Attempt {
    Decided(Result<(), Denied>),
    RetryAfter(Duration),
}

/// Takes `n` permits if they are there now.
///
/// It checks first, so that a limit that counts sees one take for the whole wait.
#[inline]
pub(super) fn attempt(limit: &impl Limit, n: u64) -> Attempt {
    let now = limit.now();
    let wait_in = |verdict: Result<(), Denied>| verdict.err()?.retry_after();
    if let Some(wait) = wait_in(limit.check_at(n, now)) {
        return Attempt::RetryAfter(wait);
    }
    let verdict = limit.try_acquire_at(n, now);
    wait_in(verdict).map_or(Attempt::Decided(verdict), Attempt::RetryAfter)
}

/// A wait for permits, for types that are polled. It allocates once, when it first sleeps.
#[derive(Default)]
pub(super) struct Pacer(Option<Pin<Box<Sleep>>>);

impl Pacer {
    pub(super) fn poll_acquire(
        &mut self,
        limit: &impl Limit,
        n: u64,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Denied>> {
        loop {
            let wait = match attempt(limit, n) {
                Attempt::Decided(verdict) => return Poll::Ready(verdict),
                Attempt::RetryAfter(wait) => wait,
            };
            // A new timer rather than a reset, which would stay with the runtime of the first.
            let timer = match &mut self.0 {
                Some(timer) => {
                    timer.set(doze(wait));
                    timer
                }
                none => none.insert(Box::pin(doze(wait))),
            };
            ready!(timer.as_mut().poll(cx));
        }
    }
}
