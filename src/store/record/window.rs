//! What a pause does to the answers of either kind of window.

use std::time::Duration;

use crate::denied::Denied;
use crate::limiter::Pause;
use crate::rule::Usage;
use crate::store::backend::Reply;
use crate::time::Timestamp;

/// A window's reply, under a pause that ends at `paused_until`.
pub(super) fn window_reply(
    verdict: Result<(), Denied>,
    usage: Usage,
    paused_until: Timestamp,
    now: Timestamp,
) -> Reply {
    let usage = usage.with_pause(paused_until.saturating_duration_since(now));
    Reply { verdict: verdict.map(|()| Duration::ZERO), usage: Some(usage) }
}

/// A window's verdict, unless it is paused.
pub(super) fn unless_paused<T>(
    verdict: Result<T, Denied>,
    paused_until: Timestamp,
    now: Timestamp,
) -> Result<T, Denied> {
    let pause = Pause::new();
    pause.extend(paused_until);
    pause.gate(now, verdict)
}
