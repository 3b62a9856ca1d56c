//! Views and groups, each around a bucket, and made so that they should answer as the bucket does.

use penstock::{AdjustableHeadroom, Gate, Headroom, ManualClock, PerCall, Quota, TokenBucket};

use super::Plain;
use super::local::{gate, token_bucket};
use crate::subject::*;
use crate::view::View;

type Bucket = TokenBucket<ManualClock>;

const KEPT: u64 = 3;

/// The setup's bucket, with [`KEPT`] permits more for a view to keep back.
fn roomier_bucket(setup: &Setup) -> Bucket {
    let quota = setup.quota();
    TokenBucket::new(quota.with_burst(quota.burst() + KEPT)).with_clock(setup.clock())
}

/// A member that never refuses before the setup's bucket does.
fn generous_bucket(setup: &Setup) -> Bucket {
    TokenBucket::new(Quota::per_second(1_000_000).with_burst(1 << 40)).with_clock(setup.clock())
}

pub fn headroom(setup: &Setup) -> impl Limiter + use<> {
    Plain(Headroom::new(roomier_bucket(setup), KEPT))
}

pub fn adjustable_headroom(setup: &Setup) -> impl Limiter + use<> {
    Plain(AdjustableHeadroom::new(roomier_bucket(setup), KEPT))
}

pub fn per_call(setup: &Setup) -> impl Limiter + use<> {
    Plain(PerCall::new(token_bucket(setup)))
}

#[cfg(feature = "metrics")]
pub fn counted(setup: &Setup) -> impl Limiter + use<> {
    Plain(penstock::Counted::new(token_bucket(setup)))
}

pub fn tuple(setup: &Setup) -> impl Limiter + use<> {
    (gate(setup), token_bucket(setup))
}

/// A group has no feedback or usage of its own, so those go to the member that counts.
impl Limiter for (Gate<ManualClock>, Bucket) {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::of(self).with_settle(self).with_feedback(&self.1).with_control(&self.1)
    }

    fn set_stopped(&self, is_stopped: bool) -> Option<()> {
        self.0.set_stopped(is_stopped)
    }
}

pub fn list(setup: &Setup) -> impl Limiter + use<> {
    vec![generous_bucket(setup), token_bucket(setup)]
}

impl Limiter for Vec<Bucket> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::of(self).with_settle(self).with_feedback(&self[1]).with_control(&self[1])
    }
}
