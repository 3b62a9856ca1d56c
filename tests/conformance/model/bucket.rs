//! A token bucket as a debt that time pays off, in whole units with no division by the rate.
//!
//! The meanings leave three things open, and the two bounds part only there: what a late stamp
//! finds, which rate pays a charge that comes soon after a lower quota, and which
//! rate pays that excess after a second change.

use std::time::Duration;

use penstock::{Rule, Timestamp};

use super::Count;
use crate::subject::{START, quota_of};

/// The units in a permit. Every period divides it, so each nanosecond pays a whole number of them.
const PERMIT: u128 = 420_000_000_000;

#[derive(Clone, Copy)]
struct Debt {
    owed: u128,
    /// What a nanosecond pays of the part beyond the burst, if that is more than the rate in force.
    old_rate: u128,
}

#[derive(Clone, Copy)]
pub struct Bucket {
    /// The units that a nanosecond pays.
    rate: u128,
    fastest: u128,
    burst: u128,
    /// The least and the most that can be owed at `time`.
    debts: [Debt; 2],
    time: Timestamp,
    /// Until this time the old rate would have been paying, had nothing been refunded.
    old_rate_until: Timestamp,
    /// What rounding may have added or taken away so far.
    rounding: u128,
}

fn rate_and_burst(rule: Rule) -> (u128, u128) {
    let quota = quota_of(rule);
    assert!(PERMIT.is_multiple_of(quota.period().as_nanos()));
    let rate = u128::from(quota.permits()) * PERMIT / quota.period().as_nanos();
    (rate, u128::from(quota.burst()) * PERMIT)
}

impl Bucket {
    pub fn new(rule: Rule) -> Self {
        let ((rate, burst), debt) = (rate_and_burst(rule), Debt { owed: 0, old_rate: 0 });
        Self {
            rate,
            fastest: rate,
            burst,
            debts: [debt; 2],
            time: START,
            old_rate_until: START,
            rounding: 0,
        }
    }

    /// The same bucket at a later `time`.
    fn at(mut self, time: Timestamp) -> Self {
        let nanos = time.saturating_duration_since(self.time).as_nanos();
        for debt in &mut self.debts {
            let (excess, fast) =
                (debt.owed.saturating_sub(self.burst), debt.old_rate.max(self.rate));
            let paid_fast = excess.min(nanos * fast);
            let paid_after = (nanos * fast - paid_fast) * self.rate / fast;
            debt.owed = debt.owed.saturating_sub(paid_fast + paid_after);
        }
        // The old rate is forgotten once the excess has surely been paid.
        if self.debts[1].owed + self.rounding <= self.burst && time >= self.old_rate_until {
            self.debts.iter_mut().for_each(|debt| debt.old_rate = 0);
        }
        Self { time: time.max(self.time), ..self }
    }

    /// What a call that is stamped `stamp` may find unpaid, though it has been paid by `now`.
    fn lateness(&self, stamp: Timestamp, now: Timestamp) -> u128 {
        now.saturating_duration_since(stamp).as_nanos() * self.fastest
    }
}

impl Count for Bucket {
    fn used(&self, stamp: Timestamp, now: Timestamp) -> [u64; 2] {
        let [least, most] = self.at(stamp.max(now)).debts.map(|debt| debt.owed);
        let most = most + self.rounding + self.lateness(stamp, now);
        [least.saturating_sub(self.rounding), most].map(|owed| owed.div_ceil(PERMIT) as u64)
    }

    fn add(&mut self, n: u64, stamp: Timestamp, now: Timestamp) {
        *self = self.at(now);
        let (cost, lateness) = (u128::from(n) * PERMIT, self.lateness(stamp, now));
        let [least, most] = &mut self.debts;
        // A bucket that was full at the stamp has been paying for the grant ever since.
        let head_start = if least.owed > self.rounding { 0 } else { lateness };
        least.owed += cost.saturating_sub(head_start);
        *most = Debt { owed: most.owed + cost, old_rate: 0 };
        self.rounding += self.fastest;
    }

    fn adopt(&mut self, used: u64, now: Timestamp) {
        *self = self.at(now);
        self.debts.iter_mut().for_each(|debt| debt.owed = debt.owed.max(u128::from(used) * PERMIT));
        self.debts[1].old_rate = 0;
        self.rounding += self.fastest;
    }

    fn refund(&mut self, n: u64, now: Timestamp) {
        *self = self.at(now);
        for debt in &mut self.debts {
            debt.owed = debt.owed.saturating_sub(u128::from(n) * PERMIT);
        }
        self.rounding += self.fastest;
    }

    fn reset(&mut self, now: Timestamp) {
        *self = Self { debts: [Debt { owed: 0, old_rate: 0 }; 2], ..self.at(now) };
    }

    fn old_rate(&self, now: Timestamp) -> u128 {
        self.at(now).debts[0].old_rate
    }

    fn set_rule(&mut self, rule: Rule, old_rate: u128, now: Timestamp) {
        *self = self.at(now);
        let (rate, burst) = rate_and_burst(rule);
        if (rate, burst) == (self.rate, self.burst) {
            return;
        }
        let [least, most] = &mut self.debts;
        most.old_rate = if least.old_rate > self.rate { 0 } else { self.rate };
        let pays_at = most.old_rate.max(rate);
        let nanos = (most.owed + self.rounding).saturating_sub(burst).div_ceil(pays_at);
        self.old_rate_until = self.old_rate_until.max(now + Duration::from_nanos(nanos as u64));
        least.old_rate = old_rate.max(self.rate);
        // A nanosecond that is rounded under one rate can stand for thousands under another.
        self.rounding += PERMIT / 2_000;
        *self = Self { rate, burst, fastest: self.fastest.max(rate), ..*self }.at(now);
    }
}
