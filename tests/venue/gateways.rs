//! Two gateways for the simulator: the manual's, and one that copies the venue's rules as they stand.

use std::time::Duration;

use penstock::{
    Clock, Denied, Feedback, FixedWindow, Limit, ManualClock, PerCall, Quota, Rule, Settle,
    SlidingWindow, Timestamp, TokenBucket, VenueClock, VenueLimit, Window,
};

use crate::recipe::{Gateway, Sent};
use crate::simulator::*;

const NEVER_BINDS: Published =
    Published { counting: Counting::Aligned, limit: 1 << 40, period: 1_000 * DAY };

pub const fn published(counting: Counting, limit: u64, seconds: u64) -> Published {
    Published { counting, limit, period: seconds * SECOND }
}

/// A day at a venue with no limits, 5 to 25 ms away, whose clock is 7 s ahead and loses 100 ppm.
pub fn scenario() -> Scenario {
    Scenario {
        seed: 1,
        lasts: DAY,
        weight: NEVER_BINDS,
        orders: NEVER_BINDS,
        daily: NEVER_BINDS,
        delay: 5 * MS..=25 * MS,
        venue_starts_at: MIDNIGHT + 7 * SECOND,
        venue_gains_ppm: -100,
        request_weight: 1..=1,
        gap: 0..=2 * MS,
        cancel_percent: 0,
        fill_percent: 0,
        fill_after: 0..=4 * SECOND,
        others_weight: 0,
        earlier_orders: 0,
        restart_every: None,
    }
}

fn window(rule: Published) -> Window {
    Window::new(rule.limit, Duration::from_nanos(rule.period)).unwrap()
}

fn quota(rule: Published, burst: u64) -> Quota {
    Quota::new(rule.limit, Duration::from_nanos(rule.period)).unwrap().with_burst(burst)
}

fn rule(rule: Published) -> Rule {
    match rule.counting {
        Counting::Aligned => Rule::aligned_window(window(rule), Timestamp::ZERO),
        Counting::FirstRequest => Rule::fixed_window(window(rule)),
        Counting::Sliding => Rule::sliding_window(window(rule)),
        Counting::Bucket { burst } => quota(rule, burst).into(),
    }
}

fn wait(denied: Denied) -> u64 {
    denied.retry_after().expect("every request fits").as_nanos() as u64
}

/// Makes the limit of this name, as a gateway does when it starts.
type Open<'a> = &'a dyn Fn(&str, Rule, &VenueClock<ManualClock>) -> VenueLimit<ManualClock>;

/// The manual's gateway. It starts once it has been told the time.
pub struct Recipe<'a> {
    scenario: &'a Scenario,
    open: Open<'a>,
    local: ManualClock,
    clock: VenueClock<ManualClock>,
    gateway: Option<Gateway<ManualClock>>,
}

impl<'a> Recipe<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self::opening(scenario, &|_, rule, clock| VenueLimit::new(rule, clock))
    }

    pub fn opening(scenario: &'a Scenario, open: Open<'a>) -> Self {
        let local = ManualClock::new();
        Self { scenario, open, clock: venue_clock(scenario, &local), local, gateway: None }
    }

    fn gateway(&self) -> &Gateway<ManualClock> {
        self.gateway.as_ref().expect("the time comes first")
    }
}

/// A clock with the scenario's true bounds, and nothing to spare.
fn venue_clock(scenario: &Scenario, local: &ManualClock) -> VenueClock<ManualClock> {
    let (fastest, slowest) = (2 * scenario.delay.start(), 2 * scenario.delay.end());
    let drift = (SYNC_EVERY + slowest) * scenario.venue_gains_ppm.unsigned_abs() / 1_000_000 + MS;
    let nanos = Duration::from_nanos;
    VenueClock::new(nanos(fastest)..=nanos(slowest), nanos(drift)).with_clock(local.clone())
}

impl Client for Recipe<'_> {
    type Ticket = Sent;

    fn set_time(&mut self, now: u64) {
        self.local.set(Timestamp::from_nanos(now));
    }

    fn told_time(&mut self, time: u64, round_trip: u64) {
        assert!(self.clock.sync(Timestamp::from_nanos(time), Duration::from_nanos(round_trip)));
        let Scenario { weight, orders, daily, .. } = *self.scenario;
        let open = |name, published| (self.open)(name, rule(published), &self.clock);
        self.gateway.get_or_insert_with(|| {
            Gateway::new(open("weight", weight), open("orders", orders), open("daily", daily))
        });
    }

    fn send(&mut self, Request { is_order, weight }: Request) -> Result<Sent, u64> {
        let gateway = self.gateway();
        if is_order { gateway.order(weight) } else { gateway.cancel(weight) }.map_err(wait)
    }

    fn answered(&mut self, sent: Sent, report: Report) {
        self.gateway().answered(sent, report.weight, report.daily);
    }

    fn filled(&mut self, sent: Sent) {
        self.gateway().filled(sent);
    }

    fn restart(&mut self) {
        (self.gateway, self.clock) = (None, venue_clock(self.scenario, &self.local));
    }
}

enum Plain {
    Aligned(FixedWindow),
    Other(Box<dyn Feedback>),
}

impl Plain {
    fn new(rule: Published) -> Self {
        Self::Other(match rule.counting {
            Counting::Aligned => {
                return Self::Aligned(FixedWindow::aligned(window(rule), Timestamp::ZERO));
            }
            Counting::FirstRequest => Box::new(FixedWindow::new(window(rule))),
            Counting::Sliding => Box::new(SlidingWindow::new(window(rule)).with_margin(JITTER)),
            Counting::Bucket { burst } => Box::new(TokenBucket::new(quota(rule, burst))),
        })
    }

    fn get(&self) -> &dyn Feedback {
        match self {
            Self::Aligned(window) => window,
            Self::Other(limit) => &**limit,
        }
    }
}

/// The spread of [`scenario`]'s delays, and a little for drift.
const JITTER: Duration = Duration::from_millis(25);

/// The obvious gateway: the limiter of the same name for each rule, a margin on sliding windows,
/// edges realigned by each time reply, reports adopted as they come, and a refund for each fill.
pub struct Naive {
    limits: [Plain; 3],
    local: ManualClock,
}

impl Naive {
    pub fn new(scenario: &Scenario) -> Self {
        let limits = [scenario.weight, scenario.orders, scenario.daily].map(Plain::new);
        Self { limits, local: ManualClock::new() }
    }
}

impl Client for Naive {
    type Ticket = Timestamp;

    fn set_time(&mut self, now: u64) {
        self.local.set(Timestamp::from_nanos(now));
    }

    fn told_time(&mut self, time: u64, _round_trip: u64) {
        let now = self.local.now();
        for limit in &self.limits {
            if let Plain::Aligned(window) = limit {
                let elapsed = time % window.window().period().as_nanos() as u64;
                window.realign_at(now - Duration::from_nanos(elapsed), now);
            }
        }
    }

    fn send(&mut self, request: Request) -> Result<Timestamp, u64> {
        let ([weight, orders, daily], now) =
            (self.limits.each_ref().map(Plain::get), self.local.now());
        let order = (PerCall::new(orders), weight, PerCall::new(daily));
        let limits: &dyn Limit = if request.is_order { &order } else { weight };
        limits.try_acquire_at(request.weight, now).map(|()| now).map_err(wait)
    }

    fn answered(&mut self, _sent: Timestamp, report: Report) {
        let [weight, _, daily] = &self.limits;
        weight.get().adopt_used_at(report.weight, self.local.now());
        daily.get().adopt_used_at(report.daily, self.local.now());
    }

    fn filled(&mut self, sent: Timestamp) {
        let [_, orders, _] = &self.limits;
        Settle::refund_at(orders.get(), 1, sent);
    }

    fn restart(&mut self) {
        unreachable!("only the recipe is restarted");
    }
}
