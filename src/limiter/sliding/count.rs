//! Which permits count: those in the log that have neither expired nor been refunded.
//!
//! Entries never change, so a refund cannot strike out its own permits. It frees the oldest ones
//! that count instead, which would have expired no later, and its own stand in for them.

use core::convert::Infallible;
use core::time::Duration;

use super::log::{Entry, Log, Outdated, View};
use crate::sync::{AtomicU128, Ordering, update_wide};
use crate::time::Timestamp;

/// An [`Entry`]: permits up to its total are free from its time on, expired or not.
pub(super) struct Refunds(AtomicU128);

impl Refunds {
    pub(super) fn new() -> Self {
        Self(AtomicU128::new(0))
    }

    #[inline]
    fn mark(&self) -> Entry {
        // Relaxed: every value that it has held stays true, and an old one frees less.
        Entry::unpack(self.0.load(Ordering::Relaxed))
    }

    /// Frees `n` permits for a grant made at `granted`, but none after number `last`.
    pub(super) fn free(
        &self,
        log: &Log,
        n: u64,
        last: u64,
        granted: Timestamp,
        span: Duration,
    ) -> bool {
        // The log is read after the mark. An older view could end at permits that a racing refund
        // has freed since, and this one would then be lost.
        let Ok(change) = update_wide::<Infallible>(&self.0, |word| {
            let mark = Entry::unpack(word);
            Ok(log.inspect(|view| {
                // Permits that had expired by the newest grant are not worth freeing.
                let now = granted.max(view.newest.expires - span).max(mark.expires);
                let freed = mark.total.max(view.last_expired(now)?.unwrap_or(0));
                let total = freed.saturating_add(n).min(last).min(view.newest.total);
                // An expired grant can stand in for nothing; and before the oldest entry, nobody
                // knows which permits count.
                if granted + span <= now || freed < view.oldest.total || total <= freed {
                    return Ok(word);
                }
                Ok(Entry { expires: now, total }.pack())
            }))
        });
        change.before != change.after
    }
}

impl View<'_> {
    /// When at most `allowed` permits count; or, if that is no later than `now`, some such time.
    ///
    /// `allowed` is below the largest limit, and `weight` is the likely size of a grant.
    #[inline]
    pub(super) fn falls_to(
        &self,
        allowed: u64,
        weight: u64,
        refunds: &Refunds,
        now: Timestamp,
    ) -> Result<Timestamp, Outdated> {
        let blocker = self.newest.total - allowed;
        let expires = self.expiry_of(blocker, weight, now)?;
        if expires <= now {
            return Ok(expires);
        }
        let mark = refunds.mark();
        Ok(if blocker <= mark.total { expires.min(mark.expires) } else { expires })
    }

    /// The permits that count at `now`. If the log does not reach back to them all, this is a lower
    /// bound above the limit.
    pub(super) fn used(&self, refunds: &Refunds, now: Timestamp) -> Result<u64, Outdated> {
        let mark = refunds.mark();
        self.count_after(if mark.expires <= now { mark.total } else { 0 }, now)
    }

    /// [`used`](View::used), where no refunded permit passes for a used one, however old `now` is.
    pub(super) fn used_net(&self, refunds: &Refunds, now: Timestamp) -> Result<u64, Outdated> {
        self.count_after(refunds.mark().total, now)
    }

    fn count_after(&self, freed: u64, now: Timestamp) -> Result<u64, Outdated> {
        let expired = self.last_expired(now)?.unwrap_or(self.oldest.total - 1);
        Ok(self.newest.total.saturating_sub(expired.max(freed)))
    }
}
