//! Waiting for permits on a thread.

use core::time::Duration;

use super::{Call, Limit, Moment};
use crate::denied::Denied;
use crate::sync::{Openings, this_thread};
use crate::time::{Timestamp, park_for};

pub(super) fn acquire(
    limit: &(impl Limit + ?Sized),
    n: u64,
    timeout: Duration,
) -> Result<(), Denied> {
    let mut moment = Moment::read(limit);
    let deadline = moment.time() + timeout;
    loop {
        let (now, openings) = (moment.time(), Openings::so_far());
        let time_left = deadline.saturating_duration_since(now);
        match limit.plumb_take(Call::new(n, moment).booking(time_left)) {
            Ok(receipt) if receipt.due <= now => return Ok(()),
            Ok(receipt) => {
                while limit.now() < receipt.due {
                    park(limit, receipt.due);
                }
                if !limit.check(1).is_err_and(|denied| denied.can_end_early()) {
                    return Ok(());
                }
                // The limit was paused meanwhile. If all who had booked went at the end of the
                // pause, they would bunch, so each takes a new place then.
                limit.plumb_undo(receipt);
            }
            Err(denied) => {
                let wait = denied.retry_within(time_left).ok_or(denied)?;
                park_after_refusal(limit, denied, openings, now + wait);
            }
        }
        moment = Moment::read(limit);
    }
}

/// Parks until about `deadline` on `limit`'s clock. It may return early.
pub(crate) fn park(limit: &(impl Limit + ?Sized), deadline: Timestamp) {
    match limit.waits_on() {
        Some(clock) => clock.park_until(deadline),
        None => park_for(deadline.saturating_duration_since(limit.now())),
    }
}

/// Parks until about `wake_at`, or until a gate opens. `openings` is from before the refused call.
pub(crate) fn park_after_refusal(
    limit: &(impl Limit + ?Sized),
    denied: Denied,
    openings: Openings,
    wake_at: Timestamp,
) {
    if !denied.can_end_early() {
        park(limit, wake_at);
    } else if let Some(_listener) = openings.listen(&this_thread()) {
        park(limit, wake_at);
    }
}
