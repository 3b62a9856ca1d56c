//! The keyed tables of one process.

use std::time::Duration;

use penstock::{
    Delay, Denied, Keyed, KeyedWindow, LimitReq, ManualClock, Reservation, Rule, RuleKind, Tiered,
    Timestamp,
};

use crate::subject::*;
use crate::view::View;

/// Gives a table the setup's clock, seed and way of making room. No trait has these calls.
macro_rules! finish {
    ($table:expr, $setup:ident) => {{
        let table = $table.with_clock($setup.clock()).with_seed($setup.seed);
        if $setup.is_evicting { table.evicting() } else { table }
    }};
}

pub fn keyed(setup: &Setup) -> impl Limiter + use<> {
    finish!(Keyed::<u64>::new(setup.quota(), setup.capacity), setup)
}

impl Limiter for Keyed<u64, ManualClock> {
    fn view(&self, key: u64, _: usize) -> View<'_> {
        View::whole(self.key(&key))
    }

    fn reserve(&self, key: u64, n: u64) -> Option<Result<Reservation<'_>, Denied>> {
        Some(self.reserve(&key, n, Duration::MAX))
    }

    fn pauses_lost(&self) -> Option<u64> {
        Some(self.pauses_lost())
    }
}

pub fn keyed_window(setup: &Setup) -> impl Limiter + use<> {
    let (window, capacity) = (setup.window(), setup.capacity);
    match setup.rule().kind() {
        RuleKind::AlignedWindow(_, boundary) => {
            finish!(KeyedWindow::<u64>::new(window, capacity).with_boundary(boundary), setup)
        }
        _ => finish!(KeyedWindow::<u64>::from_first_call(window, capacity), setup),
    }
}

impl Limiter for KeyedWindow<u64, ManualClock> {
    fn view(&self, key: u64, _: usize) -> View<'_> {
        View::whole(self.key(&key))
    }

    fn set_rule(&self, _: usize, rule: Rule, _: Timestamp) -> Option<()> {
        self.set_limit(rule.limit()).unwrap();
        Some(())
    }

    fn pauses_lost(&self) -> Option<u64> {
        Some(self.pauses_lost())
    }
}

pub fn tiered(setup: &Setup) -> impl Limiter + use<> {
    finish!(Tiered::<u64>::new(&setup.quotas(), setup.capacity), setup)
}

impl Limiter for Tiered<u64, ManualClock> {
    fn view(&self, key: u64, tier: usize) -> View<'_> {
        View::whole(self.key(&key, tier))
    }

    fn set_rule(&self, tier: usize, rule: Rule, now: Timestamp) -> Option<()> {
        self.set_quota_at(tier, quota_of(rule), now).unwrap();
        Some(())
    }

    fn ban(&self, key: u64, until: Timestamp, now: Timestamp) -> Option<Result<(), Denied>> {
        Some(self.ban_at(&key, until, now))
    }

    fn unban(&self, key: u64, now: Timestamp) -> Option<()> {
        self.unban_at(&key, now);
        Some(())
    }

    fn pauses_lost(&self) -> Option<u64> {
        Some(self.pauses_lost())
    }
}

/// nginx counts its burst on top of the first request, so one less gives the quota's bucket.
pub fn limit_req(setup: &Setup) -> impl Limiter + use<> {
    let quota = setup.quota();
    finish!(LimitReq::<u64>::new(quota, quota.burst() - 1, Delay::Never, setup.capacity), setup)
}

impl Limiter for LimitReq<u64, ManualClock> {
    fn view(&self, key: u64, _: usize) -> View<'_> {
        View::of(self.key(&key)).with_control(self.key(&key))
    }
}
