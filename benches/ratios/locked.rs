//! What one would write with a mutex, reading the same clock.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use penstock::{Quota, Timestamp, Window};

pub struct MutexBucket {
    tokens_as_of: Mutex<(f64, Timestamp)>,
    per_nano: f64,
    burst: f64,
}

impl MutexBucket {
    pub fn new(quota: Quota) -> Self {
        let burst = quota.burst() as f64;
        let per_nano = quota.permits() as f64 / quota.period().as_nanos() as f64;
        Self { tokens_as_of: Mutex::new((burst, Timestamp::now())), per_nano, burst }
    }

    pub fn try_acquire(&self) -> bool {
        let now = Timestamp::now();
        let (tokens, as_of) = &mut *self.tokens_as_of.lock().unwrap();
        let elapsed = now.as_nanos().saturating_sub(as_of.as_nanos());
        *tokens = self.burst.min(*tokens + elapsed as f64 * self.per_nano);
        *as_of = now.max(*as_of);
        let admitted = *tokens >= 1.0;
        *tokens -= f64::from(admitted);
        admitted
    }
}

pub struct MutexLog {
    expiries: Mutex<VecDeque<Timestamp>>,
    limit: usize,
    period: Duration,
}

impl MutexLog {
    pub fn new(window: Window) -> Self {
        let limit = window.limit() as usize;
        Self {
            expiries: Mutex::new(VecDeque::with_capacity(limit)),
            limit,
            period: window.period(),
        }
    }

    pub fn try_acquire(&self) -> bool {
        let now = Timestamp::now();
        let mut expiries = self.expiries.lock().unwrap();
        while expiries.front().is_some_and(|&expiry| expiry <= now) {
            expiries.pop_front();
        }
        let admitted = expiries.len() < self.limit;
        if admitted {
            expiries.push_back(now + self.period);
        }
        admitted
    }
}
