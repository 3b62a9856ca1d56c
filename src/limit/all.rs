//! Several limits, all or nothing.
//!
//! Every member is checked before any is taken from, so a plain refusal writes nothing. Only a lost
//! race needs a rollback, and each member decides whether undoing its part is safe.

use super::{Limit, Receipt, Settle, Waited, with_kept};
use crate::denied::Denied;
use crate::time::{Clock, SystemClock, Timestamp};

/// Receipts live on the stack. A lost race forfeits what members past this many gave.
const MAX_UNDONE: usize = 16;

/// Takes from each limit its own cost, or takes nothing. It reads the first limit's clock.
///
/// ```
/// use penstock::{Quota, TokenBucket, try_acquire_all};
///
/// let packets = TokenBucket::new(Quota::per_second(100));
/// let bytes = TokenBucket::new(Quota::per_second(64_000));
/// assert!(try_acquire_all(&[(&packets, 1), (&bytes, 1_200)]).is_ok());
/// ```
///
/// # Errors
/// The refusal with the longest wait; [`Denied::member`] tells whose it is.
#[inline]
pub fn try_acquire_all(costs: &[(&dyn Limit, u64)]) -> Result<(), Denied> {
    costs.first().map_or(Ok(()), |(first, _)| try_acquire_all_at(costs, first.now()))
}

/// [`try_acquire_all`] at `now`.
///
/// # Errors
/// The refusal with the longest wait; [`Denied::member`] tells whose it is.
#[inline]
pub fn try_acquire_all_at(costs: &[(&dyn Limit, u64)], now: Timestamp) -> Result<(), Denied> {
    take_each(costs.iter().copied(), 0, now, |limit, n| limit.take_at(n, 0, now))
}

/// Adds one member's verdict to those of the members before it.
#[inline]
fn longest(
    so_far: Result<(), Denied>,
    position: usize,
    verdict: Result<(), Denied>,
) -> Result<(), Denied> {
    let Err(denied) = verdict else { return so_far };
    let denied = denied.by_member(position);
    Err(so_far.err().map_or(denied, |earlier| earlier.or_longer(denied)))
}

#[inline]
fn check_each<'a, L: Limit + ?Sized + 'a>(
    costs: impl Iterator<Item = (&'a L, u64)>,
    keep: u64,
    now: Timestamp,
) -> Result<(), Denied> {
    let mut verdict = Ok(());
    for (position, (limit, n)) in costs.enumerate() {
        verdict = longest(verdict, position, limit.check_at(with_kept(n, keep), now));
    }
    verdict
}

#[inline]
fn take_each<'a, L: Limit + ?Sized + 'a>(
    costs: impl Iterator<Item = (&'a L, u64)> + Clone,
    keep: u64,
    now: Timestamp,
    take: impl Fn(&L, u64) -> Result<Receipt, Denied>,
) -> Result<(), Denied> {
    check_each(costs.clone(), keep, now)?;
    let mut taken = [const { None }; MAX_UNDONE];
    for (position, (limit, n)) in costs.enumerate() {
        match take(limit, n) {
            Ok(receipt) if position < MAX_UNDONE => taken[position] = Some((limit, receipt)),
            Ok(_) => {}
            Err(denied) => {
                for (limit, receipt) in taken.into_iter().rev().flatten() {
                    limit.undo(receipt);
                }
                return Err(denied.by_member(position));
            }
        }
    }
    Ok(())
}

macro_rules! list {
    ($list:ty $(, const $length:ident)?) => {
        /// An empty list grants everything. Its clock is [`SystemClock`], so do not put it first in a
        /// group whose other members have another.
        impl<L: Limit $(, const $length: usize)?> Limit for $list {
            #[inline]
            fn now(&self) -> Timestamp {
                self.first().map_or_else(|| SystemClock.now(), L::now)
            }

            #[inline]
            fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
                self.take_at(n, 0, now).map(drop)
            }

            #[inline]
            fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
                check_each(self.iter().map(|limit| (limit, n)), 0, now)
            }

            fn available_at(&self, now: Timestamp) -> u64 {
                self.iter().map(|limit| limit.available_at(now)).min().unwrap_or(u64::MAX)
            }

            #[inline]
            fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
                let take = |limit: &L, n| limit.take_at(n, keep, now);
                take_each(self.iter().map(|limit| (limit, n)), keep, now, take)?;
                Ok(Receipt::default())
            }

            #[inline]
            fn take_waited_at(
                &self,
                n: u64,
                waited: Waited,
                now: Timestamp,
            ) -> Result<Receipt, Denied> {
                let take = |limit: &L, n| limit.take_waited_at(n, waited.keeping(0), now);
                take_each(self.iter().map(|limit| (limit, n)), waited.kept(), now, take)?;
                Ok(Receipt::default())
            }

            #[inline]
            fn counts_calls(&self) -> bool {
                self.iter().any(L::counts_calls)
            }

            #[cfg(feature = "std")]
            fn park_on_clock(&self, deadline: Timestamp) {
                match self.first() {
                    Some(first) => first.park_on_clock(deadline),
                    None => SystemClock.park_until(deadline),
                }
            }
        }

        impl<L: Settle $(, const $length: usize)?> Settle for $list {
            fn charge_at(&self, n: u64, now: Timestamp) {
                self.iter().for_each(|limit| limit.charge_at(n, now));
            }

            fn refund_at(&self, n: u64, now: Timestamp) {
                self.iter().for_each(|limit| limit.refund_at(n, now));
            }
        }
    };
}

list!([L]);
list!([L; N], const N);
#[cfg(feature = "alloc")]
list!(alloc::vec::Vec<L>);

/// Takes from the first member and then from the rest, and undoes the first if the rest refuse.
macro_rules! take_in_turn {
    ($tuple:ident.$take:ident $arguments:tt;) => { Ok(()) };
    ($tuple:ident.$take:ident $arguments:tt; $first:tt $($rest:tt)*) => {
        match $tuple.$first.$take $arguments {
            Err(denied) => Err(denied.by_member($first)),
            Ok(receipt) => {
                let rest: Result<(), Denied> = take_in_turn!($tuple.$take $arguments; $($rest)*);
                if rest.is_err() {
                    $tuple.$first.undo(receipt);
                }
                rest
            }
        }
    };
}

macro_rules! tuple {
    ($($member:ident $position:tt),+) => {
        impl<$($member: Limit),+> Limit for ($($member,)+) {
            #[inline]
            fn now(&self) -> Timestamp {
                self.0.now()
            }

            #[inline]
            fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
                self.take_at(n, 0, now).map(drop)
            }

            #[inline]
            fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
                let verdict = Ok(());
                $(let verdict = longest(verdict, $position, self.$position.check_at(n, now));)+
                verdict
            }

            fn available_at(&self, now: Timestamp) -> u64 {
                u64::MAX$(.min(self.$position.available_at(now)))+
            }

            #[inline]
            fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
                self.check_at(with_kept(n, keep), now)?;
                take_in_turn!(self.take_at(n, keep, now); $($position)+)?;
                Ok(Receipt::default())
            }

            #[inline]
            fn take_waited_at(
                &self,
                n: u64,
                waited: Waited,
                now: Timestamp,
            ) -> Result<Receipt, Denied> {
                self.check_at(with_kept(n, waited.kept()), now)?;
                take_in_turn!(self.take_waited_at(n, waited.keeping(0), now); $($position)+)?;
                Ok(Receipt::default())
            }

            #[inline]
            fn counts_calls(&self) -> bool {
                $(self.$position.counts_calls())||+
            }

            #[cfg(feature = "std")]
            fn park_on_clock(&self, deadline: Timestamp) {
                self.0.park_on_clock(deadline);
            }
        }

        impl<$($member: Settle),+> Settle for ($($member,)+) {
            fn charge_at(&self, n: u64, now: Timestamp) {
                $(self.$position.charge_at(n, now);)+
            }

            fn refund_at(&self, n: u64, now: Timestamp) {
                $(self.$position.refund_at(n, now);)+
            }
        }
    };
}

tuple!(A 0);
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
tuple!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
