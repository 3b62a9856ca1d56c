//! A wait for permits, for types that are polled.

use core::pin::Pin;
use core::task::{Context, Poll, ready};
use core::time::Duration;
use std::boxed::Box;

use super::nap::{Nap, nap};
use crate::denied::Denied;
use crate::limit::{Limit, Moment, Schedule};
use crate::sync::Openings;

/// It books nothing ahead, and allocates once, when it first sleeps.
pub(super) struct Pacer {
    schedule: Schedule<true>,
    nap: Option<Pin<Box<Nap>>>,
}

impl Pacer {
    pub(super) const fn new() -> Self {
        Self { schedule: Schedule::NEW, nap: None }
    }

    pub(super) fn with_catch_up(self, max: Duration) -> Self {
        Self { schedule: self.schedule.with_catch_up(max), ..self }
    }

    pub(super) fn poll_acquire(
        &mut self,
        limit: &impl Limit,
        n: u64,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Denied>> {
        loop {
            let openings = Openings::so_far();
            let verdict = self.schedule.take(limit, n, Moment::read(limit));
            let Some((denied, wait)) = verdict.err().and_then(|no| Some((no, no.retry_after()?)))
            else {
                if let Some(last) = &mut self.nap {
                    last.as_mut().stop_listening();
                }
                return Poll::Ready(verdict);
            };
            // A new timer rather than a reset, which would stay with the runtime of the first.
            let next = nap(wait).or_until_opened(denied, openings);
            let nap = match &mut self.nap {
                Some(last) => {
                    last.set(next);
                    last
                }
                none => none.insert(Box::pin(next)),
            };
            ready!(nap.as_mut().poll(cx));
        }
    }
}
