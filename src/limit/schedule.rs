//! The rule by which queues and async waits make up for a timer that wakes them late.
//!
//! A bucket that is full stores nothing more, so at a small burst the time by which a waiter
//! oversleeps is lost for good. A waiter that catches up stamps its take with the time at which the
//! permits were due, and goes on from there until it is level with the clock.
//!
//! The limit's bound holds on the stamps, in whatever order they come. No stamp is ahead of the
//! clock or more than `catch_up` behind it, so the grants of a span t on the clock have their stamps
//! in a span of t + `catch_up`.

use core::time::Duration;

use super::{Call, Limit, Moment, Patience};
use crate::denied::Denied;
use crate::time::{Timestamp, saturating_nanos};

/// A waiter that comes back within this many nanoseconds of its time was late, and not idle.
const LATE_NOT_IDLE: u64 = 20_000_000;
/// A lone waiter needs two: one to learn when its permits were due, and one to take them.
const TRIES_BEHIND_THE_CLOCK: usize = 4;

/// With `CHECKS_FIRST` each take follows a check, so that a limit sees one take for a whole wait.
#[derive(Clone, Copy)]
pub(crate) struct Schedule<const CHECKS_FIRST: bool> {
    /// In nanoseconds, how far a stamp may be behind the clock.
    catch_up: u64,
    /// When the last refusal said to come back or, in catching up, the stamp of a later grant.
    pub(crate) due: Timestamp,
}

impl<const CHECKS_FIRST: bool> Schedule<CHECKS_FIRST> {
    /// It has not started, and does not catch up.
    pub(crate) const NEW: Self = Self { catch_up: 0, due: Timestamp::from_nanos(u64::MAX) };

    pub(crate) const fn with_catch_up(self, max: Duration) -> Self {
        Self { catch_up: saturating_nanos(max), ..self }
    }

    /// Takes `n` permits if they are due by `now`. A refusal's time counts from `now`.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        limit: &impl Limit,
        n: u64,
        now: impl Into<Moment>,
    ) -> Result<(), Denied> {
        let now = now.into();
        if self.catch_up != 0 {
            return self.take_catching_up(limit, n, now);
        }
        let due = self.due_within(LATE_NOT_IDLE, now.time());
        self.ask(limit, n, now.time().as_nanos() - due.as_nanos(), now)
    }

    /// The moment that a take at `now` would start from.
    pub(crate) fn stamp(&self, now: Moment) -> Moment {
        now.put_back_to(self.due_within(self.catch_up, now.time()))
    }

    #[inline(never)]
    fn take_catching_up(&mut self, limit: &impl Limit, n: u64, now: Moment) -> Result<(), Denied> {
        self.due = self.stamp(now).time();
        for _ in 0..TRIES_BEHIND_THE_CLOCK {
            let stamp = self.due;
            match self.ask(limit, n, 0, now.put_back_to(stamp)) {
                Err(denied) if denied.retry_after().is_some() && self.due <= now.time() => {}
                verdict => return verdict.map_err(|denied| denied.counted_from(now.time(), stamp)),
            }
        }
        // Other callers have taken what was due.
        self.due = now.time();
        self.ask(limit, n, 0, now)
    }

    /// `late` is how many nanoseconds after its time the waiter has come back.
    #[inline(always)]
    fn ask(&mut self, limit: &impl Limit, n: u64, late: u64, now: Moment) -> Result<(), Denied> {
        let call = Call { patience: Patience::Returning(late), ..Call::new(n, now) };
        let verdict = match CHECKS_FIRST.then(|| limit.plumb_check(call)) {
            Some(Err(denied)) if denied.retry_after().is_some() => Err(denied),
            _ => limit.plumb_take(call).map(drop),
        };
        if let Some(wait) = verdict.err().and_then(|denied| denied.retry_after()) {
            self.due = now.time() + wait;
        }
        verdict
    }

    /// `due`, if that is at most `nanos` before `now`. A waiter further behind starts afresh.
    #[inline]
    fn due_within(&self, nanos: u64, now: Timestamp) -> Timestamp {
        let behind = now.as_nanos().checked_sub(self.due.as_nanos());
        if behind.is_some_and(|behind| behind <= nanos) { self.due } else { now }
    }
}
