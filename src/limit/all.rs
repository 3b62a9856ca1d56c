//! Several limits, all or nothing.
//!
//! Every member is checked before any is taken from, so a plain refusal writes nothing. Only a lost
//! race needs a rollback, and each member decides whether undoing its part is safe.

use super::{Call, Limit, Moment, Receipt, Settle, calls_by_plumbing, use_clock_of};
use crate::denied::Denied;
use crate::time::{Clock, SystemClock, SystemReading, Timestamp};

/// Receipts live on the stack. A lost race forfeits what members past this many gave.
const MAX_UNDONE: usize = 16;

/// Takes from each limit its own cost, or takes nothing. Each judges by its own clock.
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
    let Some(&(first, _)) = costs.first() else { return Ok(()) };
    take_each(costs.iter().copied(), Call::new(0, Moment::read(first)))
}

/// [`try_acquire_all`] at `now`.
///
/// # Errors
/// The refusal with the longest wait; [`Denied::member`] tells whose it is.
#[inline]
pub fn try_acquire_all_at(costs: &[(&dyn Limit, u64)], now: Timestamp) -> Result<(), Denied> {
    take_each(costs.iter().copied(), Call::new(0, now))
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
    call: Call,
) -> Result<(), Denied> {
    let mut verdict = Ok(());
    for (position, (limit, n)) in costs.enumerate() {
        verdict =
            longest(verdict, position, limit.plumb_check(call.for_member(position, limit, n)));
    }
    verdict
}

#[inline]
fn take_each<'a, L: Limit + ?Sized + 'a>(
    costs: impl Iterator<Item = (&'a L, u64)> + Clone,
    call: Call,
) -> Result<(), Denied> {
    check_each(costs.clone(), call)?;
    let mut taken = [const { None }; MAX_UNDONE];
    for (position, (limit, n)) in costs.enumerate() {
        match limit.plumb_take(call.for_member(position, limit, n)) {
            Ok(receipt) if position < MAX_UNDONE => taken[position] = Some((limit, receipt)),
            Ok(_) => {}
            Err(denied) => {
                for (limit, receipt) in taken.into_iter().rev().flatten() {
                    limit.plumb_undo(receipt);
                }
                return Err(denied.by_member(position));
            }
        }
    }
    Ok(())
}

/// Writes `Settle` for a group. `members` is an array or a slice of them.
macro_rules! settle_each {
    (|$this:ident| $members:expr) => {
        settle_each!(|$this| $members; charge(n: u64), refund(n: u64));
        settle_each!(|$this| $members; charge_at(n: u64, now: Timestamp), refund_at(n: u64, now: Timestamp));
    };
    (|$this:ident| $members:expr; $($name:ident($($argument:ident: $type:ty),*)),*) => {$(
        fn $name(&self, $($argument: $type),*) {
            let $this = self;
            $members.iter().for_each(|member| member.$name($($argument),*));
        }
    )*};
}

macro_rules! list {
    ($list:ty $(, const $length:ident)?) => {
        /// An empty list grants everything, and its clock is [`SystemClock`].
        impl<L: Limit $(, const $length: usize)?> Limit for $list {
            calls_by_plumbing!();

            #[inline]
            fn now(&self) -> Timestamp {
                self.plumb_now(&mut SystemReading::default())
            }

            #[inline]
            fn plumb_now(&self, system: &mut SystemReading) -> Timestamp {
                match self.first() {
                    Some(first) => first.plumb_now(system),
                    None => SystemClock.now_sharing(system),
                }
            }

            fn waits_on(&self) -> Option<&dyn Clock> {
                self.first()?.waits_on()
            }

            #[inline]
            fn plumb_take(&self, call: Call) -> Result<Receipt, Denied> {
                take_each(self.iter().map(|limit| (limit, call.n)), call).map(|()| Receipt::default())
            }

            #[inline]
            fn plumb_check(&self, call: Call) -> Result<(), Denied> {
                check_each(self.iter().map(|limit| (limit, call.n)), call)
            }

            fn plumb_available(&self, moment: Moment) -> u64 {
                let of = |(at, limit): (_, &L)| limit.plumb_available(moment.for_member(at, limit));
                self.iter().enumerate().map(of).min().unwrap_or(u64::MAX)
            }

            #[inline]
            fn plumb_counts_calls(&self) -> bool {
                self.iter().any(L::plumb_counts_calls)
            }

            #[inline]
            fn plumb_grants_on_credit(&self) -> bool {
                self.iter().any(L::plumb_grants_on_credit)
            }
        }

        impl<L: Settle $(, const $length: usize)?> Settle for $list {
            settle_each!(|this| this);
        }
    };
}

list!([L]);
list!([L; N], const N);
#[cfg(feature = "alloc")]
list!(alloc::vec::Vec<L>);

/// Takes from the first member and then from the rest, and undoes the first if the rest refuse.
macro_rules! take_in_turn {
    ($tuple:ident, $calls:ident;) => { Ok(()) };
    ($tuple:ident, $calls:ident; $first:tt $($rest:tt)*) => {
        match $tuple.$first.plumb_take($calls[$first]) {
            Err(denied) => Err(denied.by_member($first)),
            Ok(receipt) => {
                let rest: Result<(), Denied> = take_in_turn!($tuple, $calls; $($rest)*);
                if rest.is_err() {
                    $tuple.$first.plumb_undo(receipt);
                }
                rest
            }
        }
    };
}

macro_rules! tuple {
    ($($member:ident $at:tt),+) => {
        impl<$($member: Limit),+> Limit for ($($member,)+) {
            use_clock_of!(0);
            calls_by_plumbing!();

            #[inline]
            fn plumb_take(&self, call: Call) -> Result<Receipt, Denied> {
                let (calls, verdict) = ([$(call.for_member($at, &self.$at, call.n)),+], Ok(()));
                $(let verdict = longest(verdict, $at, self.$at.plumb_check(calls[$at]));)+
                verdict?;
                take_in_turn!(self, calls; $($at)+).map(|()| Receipt::default())
            }

            #[inline]
            fn plumb_check(&self, call: Call) -> Result<(), Denied> {
                let (calls, verdict) = ([$(call.for_member($at, &self.$at, call.n)),+], Ok(()));
                $(let verdict = longest(verdict, $at, self.$at.plumb_check(calls[$at]));)+
                verdict
            }

            fn plumb_available(&self, moment: Moment) -> u64 {
                u64::MAX$(.min(self.$at.plumb_available(moment.for_member($at, &self.$at))))+
            }

            #[inline]
            fn plumb_counts_calls(&self) -> bool {
                $(self.$at.plumb_counts_calls())||+
            }

            #[inline]
            fn plumb_grants_on_credit(&self) -> bool {
                $(self.$at.plumb_grants_on_credit())||+
            }
        }

        impl<$($member: Settle),+> Settle for ($($member,)+) {
            settle_each!(|this| [$(&this.$at as &dyn Settle),+]);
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
