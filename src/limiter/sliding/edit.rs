//! Taking permits out of the middle of the log, one cell at a time.
//!
//! Each step writes a fact that is already true, over a weaker one. So takes may run meanwhile, and
//! an edit that stops halfway has only freed less than it could.

use super::log::{Entry, Outdated, Stamp, View};

impl View<'_> {
    /// Whether the log holds no grant that counts and is as old as `granted`, though it once did.
    pub(super) fn has_forgotten(&self, granted: Stamp) -> Result<bool, Outdated> {
        let Some((age, total)) = self.newest_where(|stamp| stamp <= granted)? else {
            return Ok(false);
        };
        // The entries of a new log never counted either, and their totals end at its length.
        Ok(self.back(age)?.stamp == Stamp::NEVER && total > self.len() as u64)
    }

    /// Removes `n` permits that were granted at `granted`. Entries up to `expired` have expired.
    ///
    /// Every entry from before the grant has `n` fewer permits behind it than its total says, so
    /// `n` can be added to that total. No entry gets them twice: the walk goes toward the oldest,
    /// and each fact is written to the cell that it came from or to a newer one.
    ///
    /// The place of writing moves toward the oldest too, so the work is linear.
    pub(super) fn remove(&self, n: u64, granted: Stamp, expired: Stamp) -> Result<(), Outdated> {
        let Some((start, first)) = self.newest_where(|stamp| stamp < granted)? else {
            return Ok(());
        };
        // True, though weak: what expires before the grant has expired with it.
        let mut last =
            Entry { stamp: granted, total: first.saturating_add(n).min(self.newest.total) };
        let (mut place, mut source) = (start, start);
        while place > 0 && self.back(place - 1)?.total <= last.total {
            place -= 1;
        }
        for age in start..self.len() {
            let Ok(entry) = self.back(age) else { break };
            // Of entries with one stamp, the newest says all.
            if entry.stamp < last.stamp {
                let fact = Entry { total: entry.total.saturating_add(n).min(last.total), ..entry };
                place = self.state(fact, last, place, age)?;
                (last, source) = (fact, age);
            }
            if entry.stamp <= expired {
                break;
            }
        }
        (place..source)
            .try_for_each(|age| self.back(age).map(|entry| self.backdate(age, entry, last)))
    }

    /// Writes `fact` over the newest entry that ends within it, and tells that entry's age, which is
    /// from `place` to `source`. The entries that it passes expire with the `last` fact.
    ///
    /// The totals stay sorted, since the entry that is next newer was seen to end beyond `fact`.
    fn state(
        &self,
        fact: Entry,
        last: Entry,
        place: usize,
        source: usize,
    ) -> Result<usize, Outdated> {
        for age in place..=source {
            let entry = self.back(age)?;
            if entry.total <= fact.total {
                if fact.stamp <= entry.stamp {
                    // A lost race forfeits this one fact.
                    let _ = self.strengthen(age, entry, fact);
                }
                return Ok(age);
            }
            self.backdate(age, entry, last);
        }
        Ok(source)
    }

    /// Gives `entry`, which is at `age`, the stamp of `fact`, if it ends within that.
    fn backdate(&self, age: usize, entry: Entry, fact: Entry) {
        if entry.total <= fact.total && fact.stamp < entry.stamp {
            let _ = self.strengthen(age, entry, Entry { stamp: fact.stamp, ..entry });
        }
    }

    /// Makes every entry of this view count at no time, newest first. It ends at the first cell that
    /// a later grant has taken.
    pub(super) fn erase(&self) -> Result<(), Outdated> {
        for age in 0..self.len() {
            loop {
                let entry = self.back(age)?;
                if self.strengthen(age, entry, Entry { stamp: Stamp::NEVER, ..entry }).is_ok() {
                    break;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limiter::sliding::log::Log;
    use crate::sync::{AtomicU64, AtomicU128};
    use crate::time::Timestamp;

    /// Only a racing edit leaves an entry beyond the fact, or older than it.
    #[test]
    fn only_an_entry_that_ends_within_a_fact_and_is_newer_takes_its_stamp() {
        let stamp = |nanos| Stamp::of(Timestamp::from_nanos(nanos));
        for (nanos, short_by, expected) in [(10, 0, 10), (10, 1, 20), (30, 0, 20)] {
            let cells: [AtomicU128; 2] = core::array::from_fn(Log::empty_cell);
            let log = Log { cells: &cells, hint: &AtomicU64::new(0) };
            let total = log.decide(|view| view.append(5, stamp(20))).unwrap().after;
            let view = log.decide(Ok).unwrap();
            view.backdate(0, view.newest, Entry { stamp: stamp(nanos), total: total - short_by });
            assert!(log.decide(Ok).unwrap().newest == Entry { stamp: stamp(expected), total });
        }
    }
}
