//! Which permits count: those in the log that have neither expired nor been refunded.
//!
//! A refund is one CAS, so it cannot strike its own permits out of the log. It frees the oldest ones
//! that count instead, which would have expired no later, and its own stand in for them.

use super::log::{Log, Outdated, Stamp, View};
use crate::rule::{join, split};
use crate::sync::{AtomicU64, AtomicU128, Ordering, update_wide};
use crate::time::Timestamp;

/// All zero frees nothing. The layout is part of the format of a limit's file.
#[repr(C)]
pub(crate) struct Refunds {
    /// A [`Mark`].
    mark: AtomicU128,
    /// The stamp of the newest grant that the last reset erased. Relaxed: it publishes no other memory.
    erased_up_to: AtomicU64,
}

/// Permits up to number `total` (the low half) are free `from` a time on, expired or not.
#[derive(Clone, Copy)]
struct Mark {
    from: Timestamp,
    total: u64,
}

impl Mark {
    fn pack(self) -> u128 {
        join(self.from.as_nanos(), self.total)
    }

    #[inline]
    fn unpack(word: u128) -> Self {
        let (from, total) = split(word);
        Self { from: Timestamp::from_nanos(from), total }
    }
}

impl Refunds {
    pub(crate) fn new() -> Self {
        Self { mark: AtomicU128::new(0), erased_up_to: AtomicU64::new(0) }
    }

    #[inline]
    fn mark(&self) -> Mark {
        // Relaxed: every value that it has held stays true, and an old one frees less.
        Mark::unpack(self.mark.load(Ordering::Relaxed))
    }

    /// Frees `n` permits for a grant made at `granted`, but none after number `last`. If it frees
    /// any, it tells the latest stamp that had expired by then.
    pub(super) fn free(
        &self,
        log: Log<'_>,
        n: u64,
        last: u64,
        granted: Timestamp,
        span: u64,
    ) -> Option<Stamp> {
        // The log is read after the mark. An older view could end at permits that a racing refund
        // has freed since, and this one would then be lost.
        let change = update_wide(&self.mark, |word| {
            let mark = Mark::unpack(word);
            log.decide(|view| {
                // Permits that had expired by the newest grant are not worth freeing.
                let now = granted.max(view.newest.stamp.time()).max(mark.from);
                let expired = Stamp::expired_at(now, span);
                let freed = mark.total.max(view.last_expired(expired)?.unwrap_or(0));
                let total = freed.saturating_add(n).min(last).min(view.newest.total);
                // An expired grant can stand in for nothing; and before the oldest entry, nobody
                // knows which permits count.
                if Stamp::of(granted) <= expired || freed < view.oldest.total || total <= freed {
                    return Ok(word);
                }
                Ok(Mark { from: now, total }.pack())
            })
        });
        let changed = change.ok().filter(|change| change.before != change.after)?;
        Some(Stamp::expired_at(Mark::unpack(changed.after).from, span))
    }

    /// Whether the last reset erased a grant that was stamped as late as `granted`.
    pub(super) fn may_have_erased(&self, granted: Stamp) -> bool {
        granted.0 <= self.erased_up_to.load(Ordering::Relaxed)
    }

    /// For a reset: frees all permits up to number `total`, for calls of any time. The `newest`
    /// of them has that stamp.
    pub(super) fn free_all(&self, total: u64, newest: Stamp) {
        if newest != Stamp::NEVER {
            self.erased_up_to.store(newest.0, Ordering::Relaxed);
        }
        let mark = Mark { from: Timestamp::ZERO, total }.pack();
        let Ok(_) = update_wide::<core::convert::Infallible>(&self.mark, |_| Ok(mark));
    }
}

impl View<'_> {
    /// When at most `allowed` permits count; or, if that is no later than `now`, some such time.
    ///
    /// `allowed` is below the largest limit, and `weight` is the likely size of a grant.
    #[inline(always)]
    pub(super) fn falls_to(
        &self,
        allowed: u64,
        weight: u64,
        refunds: &Refunds,
        now: Timestamp,
        span: u64,
    ) -> Result<Timestamp, Outdated> {
        let expired = Stamp::expired_at(now, span);
        let stamp = self.stamp_of(allowed, weight, expired)?;
        if stamp <= expired {
            return Ok(now);
        }
        let (expires, mark) = (stamp.expiry(span), refunds.mark());
        let is_freed = self.newest.total.saturating_sub(allowed) <= mark.total;
        Ok(if is_freed { expires.min(mark.from) } else { expires })
    }

    /// The permits that count at `now`. If the log does not reach back to them all, this is a lower
    /// bound above the limit. A refund counts only if it was made by `refunded_by`.
    pub(super) fn used(
        &self,
        refunds: &Refunds,
        [now, refunded_by]: [Timestamp; 2],
        span: u64,
    ) -> Result<u64, Outdated> {
        let mark = refunds.mark();
        let freed = if mark.from <= refunded_by { mark.total } else { 0 };
        let before_oldest = self.oldest.total.saturating_sub(1);
        let expired = self.last_expired(Stamp::expired_at(now, span))?.unwrap_or(before_oldest);
        Ok(self.newest.total.saturating_sub(expired.max(freed)))
    }
}
