//! What a bucket owes beyond its burst after its quota was lowered.
//!
//! Take a bucket of 10,000 a minute that is used up, and lower it to 100 a minute. If the new rate
//! had to pay for all 10,000, callers would be shut out for 99 minutes. So the old rate goes on
//! paying for the 9,900 that are beyond the new burst, which takes 59.4 seconds, and the bucket's
//! state says only that it is empty until then.
//!
//! That state stands for 199 permits. The other 9,801 are *set aside*, and shrink evenly to nothing
//! over the same 59.4 seconds. A later change of quota adds what is left of them back, so lowering a
//! quota and raising it again mints nothing.

use super::{Gcra, MAX_STATE, saturate, scale_up};
use crate::time::Timestamp;

/// Used permits that a bucket's state does not show.
#[derive(Clone, Copy, Default)]
pub(crate) struct Aside {
    /// The permits at `since`, in units of 2⁻⁵⁴.
    pub(crate) amount: u128,
    pub(crate) since: Timestamp,
    /// When none are left.
    pub(crate) until: Timestamp,
}

impl Aside {
    pub(crate) const FRACTION_BITS: u32 = 54;

    /// The whole permits that are left at `now`.
    pub(crate) fn permits_at(self, now: Timestamp) -> u64 {
        saturate(self.amount_at(now) >> Self::FRACTION_BITS)
    }

    fn amount_at(self, now: Timestamp) -> u128 {
        let left = |from: Timestamp| self.until.saturating_duration_since(from).as_nanos();
        scale_up(self.amount, left(now.max(self.since)), left(self.since).max(1))
    }

    /// Moves a bucket from the rule `old` to `new` at `now`. It returns the new state, and what is
    /// set aside from then on.
    pub(crate) fn carry_over(
        self,
        state: u64,
        [old, new]: [&Gcra; 2],
        now: Timestamp,
    ) -> (u64, Self) {
        let aside = self.amount_at(now);
        let (ticks, unit) = new.ticks.permit_ratio();
        let aside_ticks = saturate(scale_up(aside, ticks, unit).div_ceil(1 << Self::FRACTION_BITS));
        let whole = old.convert(state, new, now).saturating_add(aside_ticks).min(MAX_STATE);

        // When the old rule would have brought the debt down to the new burst.
        let within_burst = state.saturating_sub(old.ticks.saturating_cost(new.burst()));
        let until = old.full_time(within_burst).max(if aside > 0 { self.until } else { now });
        let shown = whole.min(new.drained(until.max(now)));
        let amount = if shown == whole && whole < MAX_STATE {
            0
        } else {
            owed(old, state, now).saturating_add(aside).saturating_sub(owed(new, shown, now))
        };
        (shown, Self { amount, since: now, until })
    }
}

/// What `state` owes at `now`, in the units of an [`Aside`].
fn owed(rule: &Gcra, state: u64, now: Timestamp) -> u128 {
    let (ticks, unit) = rule.ticks.permit_ratio();
    let debt = u128::from(state.saturating_sub(rule.full_state(now)));
    scale_up(debt << Aside::FRACTION_BITS, unit, ticks)
}
