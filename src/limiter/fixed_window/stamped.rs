//! A fixed window whose period and edges can change while others call.
//!
//! Its word does not say when the window closes. It holds a *stamp*, the time of a call, from which
//! each reader works that out under the terms in force. A stamp is true under any terms. So a take
//! that has read the old ones leaves nothing of them behind, however late its CAS lands, and a
//! setter has nothing to correct after it has published the new ones.
//!
//! | bits | hold |
//! | --- | --- |
//! | 64 to 127 | the stamp plus one, or zero if no window has opened |
//! | 0 to 63 | the count |
//!
//! | edges | the stamp is | the window closes |
//! | --- | --- | --- |
//! | from the first call | when the window opened | one period later |
//! | aligned | the latest time in it at which its count or the terms changed | at the first edge after that |
//!
//! An undo puts back the stamp from before its take. If the terms changed in between, the count that
//! is left lasts until the first new edge after that stamp, which is no earlier than its last grant.

use super::form::Form;
use super::protocol::Fixed;
use crate::limiter::protocol::Terms;
use crate::rule::{Counter, Tally, join, split};
use crate::sync::{AtomicU64, Ordering};
use crate::time::Timestamp;

/// The [`Form`] that is set out above. It is part of the format of a limit's file.
#[derive(Clone, Copy)]
pub(crate) struct Stamped<'a> {
    /// A guess at the periods from the boundary to the next edge, signed, which spares most calls a
    /// division. Relaxed: any value names an edge, and each use checks that it is the next.
    pub(crate) periods: &'a AtomicU64,
}

impl Stamped<'_> {
    /// The first edge after `time`.
    #[inline(always)]
    fn next_edge(self, boundary: Timestamp, period: u64, time: u64) -> u64 {
        let periods = self.periods.load(Ordering::Relaxed) as i64;
        let edge =
            i128::from(boundary.as_nanos()) + i128::from(periods) * i128::from(period as i64);
        let is_next = (1..=i128::from(period)).contains(&(edge - i128::from(time)));
        if is_next { edge as u64 } else { self.divide(boundary, period, time) }
    }

    #[cold]
    fn divide(self, boundary: Timestamp, period: u64, time: u64) -> u64 {
        let (boundary, period) = (i128::from(boundary.as_nanos()), i128::from(period));
        let periods = (i128::from(time) - boundary).div_euclid(period) + 1;
        self.periods.store(periods as u64, Ordering::Relaxed);
        (boundary + periods * period) as u64
    }
}

/// No call counts past the horizon, so a later stamp is damage.
#[inline(always)]
fn stamp_of(word: u128) -> Option<u64> {
    split(word).0.checked_sub(1).map(|stamp| stamp.min(Timestamp::HORIZON.as_nanos()))
}

impl Form for Stamped<'_> {
    #[inline(always)]
    fn read(self, word: u128, Terms { period, boundary, .. }: Terms) -> Counter {
        let closes = match (stamp_of(word), boundary) {
            (None, None) => return Counter::UNALIGNED,
            (None, Some(boundary)) => return Counter::aligned(boundary, period),
            (Some(stamp), None) => stamp + period,
            (Some(stamp), Some(boundary)) => self.next_edge(boundary, period, stamp),
        };
        Counter::new(Tally { closes, used: split(word).1 }, boundary.is_some())
    }

    #[inline(always)]
    fn write(self, counter: Counter, terms: Terms, before: u128, now: Timestamp) -> u128 {
        let Tally { closes, used } = counter.tally;
        let stamp = if terms.boundary.is_none() {
            closes.checked_sub(terms.period)
        } else {
            // One of the two lies in the window. The other can lie past it, in a reset or a refund.
            let within = |time: &u64| *time < closes;
            let now = now.min(Timestamp::HORIZON).as_nanos();
            stamp_of(before).filter(within).max(Some(now).filter(within))
        };
        join(stamp.map_or(0, |stamp| stamp + 1), used)
    }
}

impl<T: Fn() -> Terms + Copy> Fixed<'_, T, Stamped<'_>> {
    /// Has `publish` put new terms in force, with one write. For one setter at a time.
    ///
    /// First it stamps an aligned window with `now`, so that its count lasts until the first new
    /// edge after the change. Under the old terms that does what a call at `now` would do to open
    /// its window, and counts nothing, so the setter may stop there for good.
    pub(crate) fn change_terms(&self, now: Timestamp, publish: impl FnOnce()) {
        if (self.terms)().boundary.is_some() {
            self.change(now, |counter, period| Some(counter.with(counter.open(now, period))));
        }
        publish();
    }
}
