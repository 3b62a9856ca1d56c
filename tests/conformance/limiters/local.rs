//! The single limits of one process.

use std::time::Duration;

use penstock::{
    Adjustable, Denied, FixedWindow, Gate, ManualClock, Reservation, Rule, RuleKind, Sharded,
    SlidingWindow, Timestamp, TokenBucket, VenueClock, VenueLimit, WarmUp,
};

use crate::subject::*;
use crate::view::View;

pub fn token_bucket(setup: &Setup) -> TokenBucket<ManualClock> {
    TokenBucket::new(setup.quota()).with_clock(setup.clock())
}

impl Limiter for TokenBucket<ManualClock> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::whole(self)
    }

    fn reserve(&self, _: u64, n: u64) -> Option<Result<Reservation<'_>, Denied>> {
        Some(self.reserve(n, Duration::MAX))
    }
}

pub fn adjustable(setup: &Setup) -> impl Limiter + use<> {
    Adjustable::new(setup.quota()).with_clock(setup.clock())
}

impl Limiter for Adjustable<ManualClock> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::whole(self)
    }

    fn set_rule(&self, _: usize, rule: Rule, now: Timestamp) -> Option<()> {
        self.set_quota_at(quota_of(rule), now);
        Some(())
    }
}

pub fn sharded(setup: &Setup) -> impl Limiter + use<> {
    Sharded::new(setup.quota(), 2).with_clock(setup.clock())
}

impl Limiter for Sharded<ManualClock> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::of(self).with_settle(self).with_control(self)
    }
}

pub fn warm_up(setup: &Setup) -> impl Limiter + use<> {
    WarmUp::new(setup.quota(), setup.quota().period()).with_clock(setup.clock())
}

impl Limiter for WarmUp<ManualClock> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::of(self).with_control(self)
    }
}

pub fn fixed_window(setup: &Setup) -> impl Limiter + use<> {
    let window = match setup.rule().kind() {
        RuleKind::AlignedWindow(window, boundary) => FixedWindow::aligned(window, boundary),
        _ => FixedWindow::new(setup.window()),
    };
    window.with_clock(setup.clock())
}

impl Limiter for FixedWindow<ManualClock> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::whole(self)
    }

    fn set_rule(&self, _: usize, rule: Rule, now: Timestamp) -> Option<()> {
        assert_eq!(window_of(rule).period(), self.window().period(), "the period is fixed");
        self.set_limit(rule.limit()).unwrap();
        if let RuleKind::AlignedWindow(_, boundary) = rule.kind() {
            self.realign_at(boundary, now);
        }
        Some(())
    }
}

/// The limit that a sliding window needs room for, so that a behaviour can raise it.
pub fn largest_limit(setup: &Setup) -> u64 {
    setup.rule().limit().max(200)
}

pub fn sliding_window(setup: &Setup) -> impl Limiter + use<> {
    let window = SlidingWindow::new(setup.window()).with_max_limit(largest_limit(setup));
    window.with_clock(setup.clock())
}

impl Limiter for SlidingWindow<ManualClock> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::whole(self)
    }

    fn set_rule(&self, _: usize, rule: Rule, _: Timestamp) -> Option<()> {
        self.set_limit(rule.limit()).unwrap();
        Some(())
    }

    fn give_back(&self, n: u64, granted: Timestamp) -> Option<bool> {
        Some(self.give_back(n, granted))
    }
}

pub fn gate(setup: &Setup) -> Gate<ManualClock> {
    Gate::new().with_clock(setup.clock())
}

impl Limiter for Gate<ManualClock> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::whole(self)
    }

    fn set_stopped(&self, is_stopped: bool) -> Option<()> {
        if is_stopped {
            self.close()
        } else {
            self.open()
        }
        Some(())
    }
}

/// With no margin, a venue's limit keeps to exactly the rule that it is given.
pub fn venue_clock(setup: &Setup) -> VenueClock<ManualClock> {
    VenueClock::new(Duration::ZERO..=Duration::ZERO, Duration::ZERO).with_clock(setup.clock())
}

pub fn venue(setup: &Setup) -> impl Limiter + use<> {
    VenueLimit::new(setup.rule(), &venue_clock(setup))
}

impl Limiter for VenueLimit<ManualClock> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::whole(self)
    }

    fn give_back(&self, n: u64, granted: Timestamp) -> Option<bool> {
        Some(self.give_back(n, granted))
    }
}
