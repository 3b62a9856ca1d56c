//! A token bucket whose quota can change under load.

mod shelf;

use core::convert::Infallible;
use core::fmt;

use shelf::{PLACES, Shelf};

use super::pause::Pause;
use super::reservation::Undo;
use crate::denied::Denied;
use crate::limit::{Feedback, Limit, Receipt, Settle, use_clock};
use crate::rule::{Gcra, Quota, Rule, join, split};
use crate::sync::{AtomicU64, AtomicU128, Backoff, Change, Ordering, SpinLock};
use crate::time::{Clock, SystemClock, Timestamp};

/// A token bucket whose rate and burst can be changed while it is in use.
///
/// Used permits carry over, and are paid back at the new rate; so no sequence of changes mints a
/// permit. Callers take no lock, and a setter that is suspended holds up only other setters.
///
/// ```
/// use std::time::Duration;
/// use penstock::{Adjustable, Limit, Quota, Timestamp};
///
/// let now = Timestamp::ZERO;
/// let limit = Adjustable::new(Quota::per_second(10));
/// assert!(limit.try_acquire_at(10, now).is_ok());
///
/// limit.set_quota_at(Quota::per_second(100).with_burst(10), now);
/// let denied = limit.try_acquire_at(1, now).unwrap_err();
/// assert_eq!(denied.retry_after(), Some(Duration::from_millis(10)));
/// ```
///
/// It takes no reservations, since a change would move their times, and waiting threads keep no order.
pub struct Adjustable<C = SystemClock> {
    word: AtomicU128,
    /// The generation of the last change that is complete.
    generation: AtomicU64,
    pause: Pause,
    shelf: Shelf,
    setting: SpinLock<Setting>,
    clock: C,
}

#[derive(Clone, Copy)]
struct Setting {
    quota: Quota,
    /// Used permits that the state is too narrow to hold under this quota.
    carried: u64,
}

#[derive(Clone, Copy)]
struct Word {
    state: u64,
    /// The latest time that has counted. A change stamped earlier would give that time a second rate.
    latest: Timestamp,
    /// Where on the shelf the rule for `state` is.
    place: u64,
}

impl Word {
    #[inline]
    fn pack(self) -> u128 {
        join(self.state, self.latest.as_nanos() * PLACES + self.place)
    }

    #[inline]
    fn unpack(word: u128) -> Self {
        let (state, low) = split(word);
        Self { state, latest: Timestamp::from_nanos(low / PLACES), place: low % PLACES }
    }

    #[inline]
    fn reaching(self, now: Timestamp) -> Self {
        Self { latest: self.latest.max(now.min(Timestamp::HORIZON)), ..self }
    }
}

impl Adjustable {
    /// A full bucket.
    pub fn new(quota: Quota) -> Self {
        Self {
            word: AtomicU128::new(0),
            generation: AtomicU64::new(0),
            pause: Pause::new(),
            shelf: Shelf::new(Gcra::new(quota)),
            setting: SpinLock::new(Setting { quota, carried: 0 }),
            clock: SystemClock,
        }
    }

    /// Reads `clock` instead of the system's.
    pub fn with_clock<C: Clock>(self, clock: C) -> Adjustable<C> {
        let Self { word, generation, pause, shelf, setting, .. } = self;
        Adjustable { word, generation, pause, shelf, setting, clock }
    }
}

impl<C: Clock> Adjustable<C> {
    /// The quota in force. Like a setter, this waits for a change that is under way.
    pub fn quota(&self) -> Quota {
        self.setting.with(|setting| setting.quota)
    }

    /// Changes the rate and the burst from now on.
    pub fn set_quota(&self, quota: Quota) {
        self.set_quota_at(quota, self.now());
    }

    /// [`set_quota`](Adjustable::set_quota) from `now`, or from the latest grant if that is later.
    pub fn set_quota_at(&self, quota: Quota, now: Timestamp) {
        self.setting.with(|setting| {
            let (old, new) = (Gcra::new(setting.quota), Gcra::new(quota));
            // Relaxed: the lock orders setters.
            let generation = self.generation.load(Ordering::Relaxed) + 1;
            self.shelf.write(generation, new);
            loop {
                // Relaxed: the CAS checks it.
                let before = Word::unpack(self.word.load(Ordering::Relaxed));
                let latest = before.reaching(now).latest;
                let (state, carried) = old.convert(before.state, setting.carried, &new, latest);
                if self.swap(before, Word { state, latest, place: generation % PLACES }) {
                    *setting = Setting { quota, carried };
                    break;
                }
            }
            // Release: see `snapshot`.
            self.generation.store(generation, Ordering::Release);
        });
    }

    /// A word with the rule that it was written under, and that rule's generation.
    #[inline]
    fn snapshot(&self) -> (Word, Gcra, u64) {
        loop {
            // Acquire, with the setter's Release: the word is at least of this generation.
            let known = self.generation.load(Ordering::Acquire);
            // Acquire, with the Release in `swap`: the shelf has the rule that the word names.
            let word = Word::unpack(self.word.load(Ordering::Acquire));
            match self.shelf.read(word.place) {
                Some((rule, generation)) if generation < known + PLACES => {
                    return (word, rule, generation);
                }
                _ => crate::sync::spin_loop(),
            }
        }
    }

    #[inline]
    fn swap(&self, before: Word, after: Word) -> bool {
        // Release: see `snapshot`. Acquire, with that Release: see `Shelf::still_holds`.
        let (before, after) = (before.pack(), after.pack());
        self.word.compare_exchange(before, after, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }

    /// Applies `step`, and tells what changed; or `None` if that may have been under another rule.
    #[inline]
    fn update<E>(
        &self,
        now: Timestamp,
        step: impl Fn(&Gcra, u64) -> Result<u64, E>,
    ) -> Result<Option<Change<u128>>, E> {
        let mut backoff = Backoff::new();
        loop {
            let (before, rule, generation) = self.snapshot();
            let after = Word { state: step(&rule, before.state)?, ..before.reaching(now) };
            if self.swap(before, after) {
                // A full round of changes at one timestamp can bring the same word back.
                let change = Change { before: before.pack(), after: after.pack() };
                return Ok(self.shelf.still_holds(generation).then_some(change));
            }
            backoff.pause();
        }
    }

    /// Applies a `step` that never lowers the state until it has surely counted. Twice is a forfeit.
    #[inline]
    fn raise<E>(
        &self,
        now: Timestamp,
        step: impl Fn(&Gcra, u64) -> Result<u64, E>,
    ) -> Result<Change<u128>, E> {
        loop {
            if let Some(change) = self.update(now, &step)? {
                return Ok(change);
            }
        }
    }
}

impl<C: Clock> Limit for Adjustable<C> {
    use_clock!();

    #[inline]
    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.take_at(n, 0, now).map(drop)
    }

    #[inline]
    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        if n == 0 {
            return Ok(());
        }
        let (word, rule, _) = self.snapshot();
        self.pause.gate(now, rule.take(word.state, n, 0, now)).map(drop)
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        let (word, rule, _) = self.snapshot();
        self.pause.cap(now, rule.available(word.state, now))
    }

    #[inline]
    fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        if n == 0 {
            return Ok(Receipt::default());
        }
        let step = |rule: &Gcra, state| self.pause.gate(now, rule.take(state, n, keep, now));
        self.raise(now, step).map(Receipt::wide)
    }

    fn undo(&self, receipt: Receipt) -> bool {
        self.word.undo(receipt)
    }
}

impl<C: Clock> Settle for Adjustable<C> {
    fn charge_at(&self, n: u64, now: Timestamp) {
        if n > 0 {
            let Ok(_) = self.raise::<Infallible>(now, |rule, state| Ok(rule.charge(state, n, now)));
        }
    }

    fn refund_at(&self, n: u64, now: Timestamp) {
        if n > 0 {
            let Ok(_) =
                self.update::<Infallible>(now, |rule, state| Ok(rule.refund(state, n, now)));
        }
    }
}

impl<C: Clock> Feedback for Adjustable<C> {
    fn adopt_used_at(&self, used: u64, now: Timestamp) {
        if used > 0 {
            let Ok(_) =
                self.raise::<Infallible>(now, |rule, state| Ok(rule.adopt(state, used, now)));
        }
    }

    fn pause_until(&self, until: Timestamp) {
        self.pause.extend(until);
    }
}

impl<C: Clock> fmt::Debug for Adjustable<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adjustable").field("quota", &self.quota()).finish_non_exhaustive()
    }
}
