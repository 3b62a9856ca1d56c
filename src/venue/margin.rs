//! What to keep to when each message arrives up to a margin after its stamp.
//!
//! Messages that arrive within a span t were stamped within t + margin. So the rule on the stamps
//! must allow no more in t + margin than the venue's allows in t.

use core::time::Duration;

use crate::config_error::ConfigError;
use crate::rule::{Quota, Rule, RuleKind, Window};
use crate::time::Timestamp;

/// The rule for the stamps, given the venue's. An aligned window also needs [`next_clear_time`].
pub(super) fn own_rule(venues: Rule, margin: Duration) -> Result<Rule, ConfigError> {
    match venues.kind() {
        RuleKind::TokenBucket(quota) => own_quota(quota, margin).map(Rule::token_bucket),
        // The sender cannot see which arrival opens a window from its first call: any span may be one.
        RuleKind::FixedWindow(window) | RuleKind::SlidingWindow(window) => {
            let period = window.period().saturating_add(margin);
            Window::new(window.limit(), period).map(Rule::sliding_window)
        }
        RuleKind::AlignedWindow(window, _) => {
            let longest = window.period() - Duration::from_nanos(1);
            ConfigError::check_time("margin", margin, Duration::ZERO, longest).map(|()| venues)
        }
    }
}

fn own_quota(quota: Quota, margin: Duration) -> Result<Quota, ConfigError> {
    let refilled = margin.as_nanos().saturating_mul(quota.permits().into());
    let refilled = u64::try_from(refilled.div_ceil(quota.period().as_nanos())).unwrap_or(u64::MAX);
    if refilled < quota.burst() {
        return quota.try_with_burst(quota.burst() - refilled);
    }
    // No burst is left, so the rate must give. Of evenly spaced messages, the first and the one that
    // comes a whole burst later must arrive at least one permit's time apart.
    Quota::new(quota.burst(), quota.refill_time(1).saturating_add(margin))?.try_with_burst(1)
}

/// `time`, or the next edge of an aligned window if a message stamped `time` could arrive after it.
#[inline]
pub(super) fn next_clear_time(venues: Rule, margin: Duration, time: Timestamp) -> Timestamp {
    let RuleKind::AlignedWindow(window, boundary) = venues.kind() else { return time };
    let period = window.period_nanos();
    let elapsed = (time.as_nanos() % period + period - boundary.as_nanos() % period) % period;
    let left = Duration::from_nanos(period - elapsed);
    if left <= margin { time + left } else { time }
}
