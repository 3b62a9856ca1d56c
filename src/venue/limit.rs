use alloc::boxed::Box;
use core::time::Duration;
#[cfg(feature = "host")]
use std::path::Path;

use super::clock::VenueClock;
use super::counter::{self, Counter};
use super::margin::{next_clear_time, own_rule};
use crate::config_error::{ConfigError, or_panic};
use crate::denied::{Denied, Reason};
#[cfg(feature = "host")]
use crate::host::{self, HostLimiter, Options};
use crate::limit::{
    Call, Control, Feedback, Limit, Moment, Receipt, Settle, calls_by_plumbing, forward, use_clock,
};
use crate::rule::{Rule, RuleKind, Usage};
use crate::time::{Clock, SystemClock, Timestamp};

/// Keeps to a rule that a remote server enforces on arrival, though delays vary and clocks drift.
///
/// That server, such as an exchange or an API, is the *venue*. Give the rule as the venue publishes
/// it. This grants a little less, by the [margin](VenueClock::margin) of its clock:
///
/// | the venue has | this keeps to |
/// | --- | --- |
/// | an aligned window | the same, with a pause of one margin before each edge |
/// | a sliding window, or one from its first call | a sliding window that is one margin longer |
/// | a bucket | the same rate, with a burst that is less by what one margin refills |
/// | a bucket with no burst to spare for that | a burst of 1, at a lower rate |
///
/// ```
/// use std::time::Duration;
/// use penstock::{Limit, ManualClock, Rule, Timestamp, VenueClock, VenueLimit, Window};
///
/// let ms = Duration::from_millis;
/// let clock = VenueClock::new(ms(10)..=ms(50), ms(5)).with_clock(ManualClock::new());
/// // A reply that took 12 ms tells the venue's time.
/// assert!(clock.sync(Timestamp::ZERO + ms(1_800_000_030_000), ms(12)));
///
/// let rule = Rule::aligned_window(Window::per_minute(6_000), Timestamp::ZERO);
/// let weight = VenueLimit::new(rule, &clock);
/// let sent = weight.now();
/// weight.try_acquire_at(20, sent)?;
///
/// // The reply to that request says that the account has used 500.
/// weight.adopt_report(500, sent);
/// assert_eq!(weight.available(), 5_500);
/// # Ok::<(), penstock::Denied>(())
/// ```
///
/// A request's *stamp* is the time at which its permits were taken, as `sent` is here. Take such
/// times from the limit's clock. A group that is given a time passes it to every member, so in that
/// case give them all this clock.
/// `docs/trading-gateway.md` builds a gateway from these.
#[derive(Debug)]
pub struct VenueLimit<C = SystemClock> {
    /// The venue's rule. `counter` keeps to the stricter one that `own_rule` makes of it.
    rule: Rule,
    counter: Box<dyn Counter>,
    clock: VenueClock<C>,
}

impl<C: Clock + Clone> VenueLimit<C> {
    /// A limit of this process, with nothing used. An aligned rule's boundary is in the venue's time.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Limit, Quota, VenueClock, VenueLimit};
    ///
    /// let clock = VenueClock::new(Duration::ZERO..=Duration::from_millis(200), Duration::ZERO);
    /// let orders = VenueLimit::new(Quota::per_second(5).with_burst(20), &clock);
    /// assert_eq!(orders.available(), 19);
    /// ```
    ///
    /// # Panics
    /// Where [`try_new`](VenueLimit::try_new) fails.
    #[track_caller]
    pub fn new(rule: impl Into<Rule>, clock: &VenueClock<C>) -> Self {
        or_panic(Self::try_new(rule, clock))
    }

    /// [`new`](VenueLimit::new) for rules from configuration.
    ///
    /// # Errors
    /// If the margin takes up all of an aligned window, or a period goes out of range with it. If
    /// any other window's limit is above 10,000,000, or there is no memory for its 16 bytes a permit.
    pub fn try_new(rule: impl Into<Rule>, clock: &VenueClock<C>) -> Result<Self, ConfigError> {
        let rule = rule.into();
        let counter = counter::in_process(own_rule(rule, clock.margin())?)?;
        Ok(Self { rule, counter, clock: clock.clone() })
    }

    /// A limit whose count is in the file of a [`HostLimiter`], so that it outlives a restart and
    /// processes share it. Each must [`sync`](VenueClock::sync) its clock first.
    ///
    /// Unlike [`HostLimiter::open`], this puts `rule` and the margin in force in a file that exists,
    /// since the venue decides the rule. What is used carries over.
    ///
    /// The file holds the stricter rule and the venue's times, so every process that takes from it
    /// should open it this way. [`HostLimiter::attach`] and the `penstock` command can pause it with
    /// no end, and resume it. Their other calls read the machine's clock, are off by as much as that
    /// differs from the venue's, and keep no pause before an edge.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Limit, Rule, VenueClock, VenueLimit, Window};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("orders.limit");
    /// let clock = VenueClock::new(Duration::ZERO..=Duration::from_millis(50), Duration::ZERO);
    /// let rule = Rule::sliding_window(Window::per_hour(10));
    /// VenueLimit::open_and_set(&path, rule, &clock)?.try_acquire(7)?;
    /// assert_eq!(VenueLimit::open_and_set(&path, rule, &clock)?.available(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`try_new`](VenueLimit::try_new), [`HostLimiter::open`] and [`HostLimiter::set_rule`].
    #[cfg(feature = "host")]
    pub fn open_and_set(
        path: impl AsRef<Path>,
        rule: impl Into<Rule>,
        clock: &VenueClock<C>,
    ) -> Result<Self, host::Error> {
        Self::open_and_set_with(path, rule, clock, Options::new())
    }

    /// [`open_and_set`](VenueLimit::open_and_set), with `options` for a file that has to be made.
    ///
    /// Every window that is not aligned is kept as a sliding one, and can grow only within its
    /// [room](Options::with_max_limit).
    ///
    /// # Errors
    /// As for `open_and_set`, and if an option is out of range.
    #[cfg(feature = "host")]
    pub fn open_and_set_with(
        path: impl AsRef<Path>,
        rule: impl Into<Rule>,
        clock: &VenueClock<C>,
        options: Options,
    ) -> Result<Self, host::Error> {
        let rule = rule.into();
        let own = own_rule(rule, clock.margin())?;
        let file = HostLimiter::open_with(path, own, options)?;
        if file.rule() != own {
            file.set_rule_at(own, clock.now())?;
        }
        Ok(Self { rule, counter: Box::new(file), clock: clock.clone() })
    }
}

impl<C: Clock> VenueLimit<C> {
    /// The venue's rule, as it was given.
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// The clock that stamps the grants.
    pub fn clock(&self) -> &VenueClock<C> {
        &self.clock
    }

    /// Raises the count to `used`, which the venue reports in its reply to a request stamped `sent`.
    ///
    /// An aligned window counts the report in the window in which the request was sent, so a late
    /// reply cannot use up the next one. Under the other rules it counts from now. So use this for
    /// any count in a reply, and [`adopt_used`](Feedback::adopt_used) only for one that is current,
    /// such as another limit's.
    ///
    /// The report may leave out your requests that are still unanswered. Where others use the same
    /// account, keep that much as [`Headroom`](crate::Headroom) until the replies come.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Limit, Rule, Timestamp, VenueClock, VenueLimit, Window};
    ///
    /// let ms = Duration::from_millis;
    /// let midnight = Timestamp::ZERO + Duration::from_secs(86_400);
    /// let rule = Rule::aligned_window(Window::per_day(200_000), midnight);
    /// let daily = VenueLimit::new(rule, &VenueClock::new(ms(180)..=ms(220), ms(5)));
    ///
    /// daily.adopt_report_at(199_000, midnight - ms(100), midnight + ms(100));
    /// assert_eq!(daily.available_at(midnight + ms(100)), 200_000);
    /// ```
    pub fn adopt_report(&self, used: u64, sent: Timestamp) {
        self.adopt_report_at(used, sent, self.now());
    }

    /// [`adopt_report`](VenueLimit::adopt_report) at `now`.
    pub fn adopt_report_at(&self, used: u64, sent: Timestamp, now: Timestamp) {
        let is_aligned = matches!(self.rule.kind(), RuleKind::AlignedWindow(..));
        self.adopt_used_at(used, if is_aligned { sent } else { now });
    }

    /// Takes back `n` permits of the grant that was stamped `sent`, once the venue has said that it
    /// no longer counts them, as for a filled order. Give each permit back once.
    ///
    /// It tells whether that lowered the count. A grant that has expired makes no room. A bucket,
    /// unlike a `HostLimiter`'s, takes nothing back and answers `false`: the venue's may have been
    /// full when it gave the credit, and then the credit was lost.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::{Limit, Rule, Timestamp, VenueClock, VenueLimit, Window};
    ///
    /// let clock = VenueClock::new(Duration::ZERO..=Duration::from_millis(50), Duration::ZERO);
    /// let orders = VenueLimit::new(Rule::sliding_window(Window::per_minute(10)), &clock);
    /// let sent = Timestamp::ZERO;
    /// orders.try_acquire_at(10, sent)?;
    /// assert!(orders.give_back(4, sent));
    /// assert_eq!(orders.available_at(sent), 4);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn give_back(&self, n: u64, sent: Timestamp) -> bool {
        self.counter.credit(n, sent)
    }

    #[inline]
    fn next_clear_time(&self, time: Timestamp) -> Timestamp {
        next_clear_time(self.rule, self.clock.margin(), time)
    }

    /// Puts off a retry that would fall in the pause before an edge.
    fn past_the_pause(&self, denied: Denied, now: Timestamp) -> Denied {
        let retry = |wait| Denied::until(denied.reason(), self.next_clear_time(now + wait), now);
        denied.retry_after().map_or(denied, retry)
    }
}

impl<C: Clock> Limit for VenueLimit<C> {
    use_clock!();
    calls_by_plumbing!();

    #[inline]
    fn plumb_take(&self, call: Call) -> Result<Receipt, Denied> {
        call.on_the_clock(|call| {
            let now = call.time();
            if call.n > 0 && self.next_clear_time(now) != now {
                // This always refuses, and tells a request that can never fit from one that can wait.
                self.plumb_check(call)?;
            }
            let taken = self.counter.plumb_take(call.passed_on());
            taken.map_err(|denied| self.past_the_pause(denied, now))
        })
    }

    #[inline]
    fn plumb_check(&self, call: Call) -> Result<(), Denied> {
        call.on_the_clock(|call| {
            let (n, now) = (call.need(), call.time());
            let verdict = self.counter.plumb_check(call.passed_on());
            verdict.map_err(|denied| self.past_the_pause(denied, now))?;
            let clear = self.next_clear_time(now);
            if n == 0 || clear == now {
                Ok(())
            } else {
                Err(Denied::until(Reason::Paused, clear, now))
            }
        })
    }

    fn plumb_claim(&self, call: Call, wait: Option<Duration>) -> Option<Duration> {
        self.counter.plumb_claim(call.passed_on(), wait)
    }

    fn plumb_available(&self, moment: Moment) -> u64 {
        let now = moment.time();
        if self.next_clear_time(now) == now { self.counter.available_at(now) } else { 0 }
    }

    fn plumb_undo(&self, receipt: Receipt) -> bool {
        self.counter.plumb_undo(receipt)
    }
}

/// For credit that the venue gives, prefer [`give_back`](VenueLimit::give_back) to a refund.
impl<C: Clock> Settle for VenueLimit<C> {
    forward! { |this| this.counter;
        fn charge_at(n: u64, now: Timestamp);
        fn refund_at(n: u64, now: Timestamp);
    }
}

/// For a count that came in a reply, prefer [`adopt_report`](VenueLimit::adopt_report).
impl<C: Clock> Feedback for VenueLimit<C> {
    forward! { |this| this.counter;
        fn adopt_used_at(used: u64, now: Timestamp);
        fn pause_until(until: Timestamp);
        fn end_pause();
    }
}

/// The usage is of the stricter rule, and shows the pause before an edge.
impl<C: Clock> Control for VenueLimit<C> {
    fn usage_at(&self, now: Timestamp) -> Usage {
        let usage = self.counter.usage_at(now);
        let resumes = self.next_clear_time(now + usage.paused_for());
        usage.with_pause(resumes.saturating_duration_since(now).max(usage.paused_for()))
    }

    fn reset_at(&self, now: Timestamp) {
        self.counter.reset_at(now);
    }
}
