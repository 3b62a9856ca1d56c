//! A token bucket's record: `permits`, `period`, `burst`, `full`, `booked`.

use std::time::Duration;
use std::vec::Vec;

use crate::denied::{Denied, Reason};
use crate::rule::{Algorithm, Ask, Gcra, MAX_STATE, Quota, Usage};
use crate::store::backend::{Reply, Request};
use crate::time::{Timestamp, saturating_nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bucket {
    /// As a rule that of the latest call: see [`apply`](Self::apply). The bucket refills by it.
    quota: Quota,
    /// The [`Gcra`] state, in the ticks of `quota`.
    full: u64,
    /// When the latest booking is due, or a pause ends. Nothing is granted before it, so that
    /// neither a refund nor a new quota lets a call go beside those who were given a time.
    booked: Timestamp,
}

impl Bucket {
    pub(super) fn full(quota: Quota) -> Self {
        Self { quota, full: 0, booked: Timestamp::ZERO }
    }

    pub(super) fn from_words(words: &[u64]) -> Option<Self> {
        let &[permits, period, burst, full @ ..=MAX_STATE, booked] = words else { return None };
        let quota = Quota::new(permits, Duration::from_nanos(period)).ok()?;
        let (quota, booked) = (quota.try_with_burst(burst).ok()?, Timestamp::from_nanos(booked));
        Some(Self { quota, full, booked })
    }

    pub(super) fn to_words(self) -> Vec<u64> {
        let Self { quota, full, booked } = self;
        let period = saturating_nanos(quota.period());
        [quota.permits(), period, quota.burst(), full, booked.as_nanos()].into()
    }

    pub(super) fn idle_at(&self) -> Timestamp {
        Gcra::new(self.quota).full_time(self.full).max(self.booked)
    }

    /// The used permits carry over to `quota`. But where it could never pay them off, only a grant
    /// stores it: otherwise one look by a far slower node would block the key for good.
    pub(super) fn apply(&mut self, quota: Quota, request: Request, now: Timestamp) -> Reply {
        if quota == self.quota {
            return self.run(request, now);
        }
        let gcra = Gcra::new(quota);
        let (full, _) = Gcra::new(self.quota).convert(self.full, 0, &gcra, now.max(self.booked));
        let mut converted = Self { quota, full, ..*self };
        let reply = converted.run(request, now);
        let is_take = matches!(request, Request::Take { .. });
        if gcra.full_time(full) <= Timestamp::HORIZON || (is_take && reply.verdict.is_ok()) {
            *self = converted;
            return reply;
        }
        if !is_take {
            self.run(request, now);
        }
        ending_by(self.idle_at(), reply, now)
    }

    fn run(&mut self, request: Request, now: Timestamp) -> Reply {
        let gcra = Gcra::new(self.quota);
        let mut verdict = Ok(Duration::ZERO);
        match request {
            Request::Take { n, max_wait, .. } => verdict = self.book(&gcra, n, max_wait, now),
            Request::Refund { n } => self.full = gcra.refund(self.full, n, now),
            Request::Pause { until } if until > now => {
                (self.full, self.booked) = (gcra.pause(self.full, until), self.booked.max(until));
            }
            Request::Pause { .. } | Request::Usage | Request::Reset => {}
        }
        let mut usage = gcra.usage(self.full, now);
        // Debt tells of a pause or a booking by itself, unless a refund has paid it off.
        if usage.remaining() > 0 {
            usage = usage.with_pause(self.booked.saturating_duration_since(now));
        }
        Reply { verdict, usage: Some(usage) }
    }

    fn book(
        &mut self,
        gcra: &Gcra,
        n: u64,
        max_wait: Duration,
        now: Timestamp,
    ) -> Result<Duration, Denied> {
        let start = now.max(self.booked);
        let due = gcra.due(self.full, n, start);
        if due > now + max_wait {
            return Err(Denied::until(Reason::Exhausted, due, now));
        }
        self.full = gcra.book(self.full, Ask::prepaid(n, max_wait), start)?;
        if due > now {
            self.booked = due;
        }
        Ok(due.saturating_duration_since(now))
    }
}

/// `reply`, for a key that is full again at `idle`.
fn ending_by(idle: Timestamp, Reply { verdict, usage }: Reply, now: Timestamp) -> Reply {
    let until_idle = Denied::until(Reason::Exhausted, idle, now);
    let sooner = |denied: Denied| {
        let wait = denied.retry_after().into_iter().chain(until_idle.retry_after()).min();
        Denied::new(denied.reason(), wait)
    };
    let shortened = |usage: Usage| {
        let reset_after = usage.reset_after().min(idle.saturating_duration_since(now));
        Usage::new(usage.used(), usage.limit(), reset_after).with_pause(usage.paused_for())
    };
    Reply { verdict: verdict.map_err(sooner), usage: usage.map(shortened) }
}
