//! Limits behind pointers.

use core::time::Duration;

use super::{Control, Feedback, Limit, Receipt, Settle, Waited};
use crate::denied::Denied;
use crate::rule::Usage;
use crate::time::Timestamp;

/// Writes `Limit::now` and `Limit::park_on_clock` for a type with a `clock` field.
macro_rules! use_clock {
    () => {
        #[inline]
        fn now(&self) -> $crate::time::Timestamp {
            self.clock.now()
        }

        #[cfg(feature = "std")]
        fn park_on_clock(&self, deadline: $crate::time::Timestamp) {
            self.clock.park_until(deadline);
        }
    };
}
pub(crate) use use_clock;

macro_rules! forward {
    ($($(#[$gate:meta])? fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {$(
        $(#[$gate])?
        #[inline]
        fn $name(&self, $($argument: $type),*) $(-> $output)? {
            L::$name(self, $($argument),*)
        }
    )*};
}

macro_rules! forward_through {
    ($pointer:ty) => {
        impl<L: Limit + ?Sized> Limit for $pointer {
            forward! {
                fn now() -> Timestamp;
                fn try_acquire(n: u64) -> Result<(), Denied>;
                fn try_acquire_at(n: u64, now: Timestamp) -> Result<(), Denied>;
                fn check(n: u64) -> Result<(), Denied>;
                fn check_at(n: u64, now: Timestamp) -> Result<(), Denied>;
                fn available() -> u64;
                fn available_at(now: Timestamp) -> u64;
                fn acquire_up_to(n: u64) -> u64;
                fn acquire_up_to_at(n: u64, now: Timestamp) -> u64;
                fn take_at(n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied>;
                fn take_waited_at(n: u64, waited: Waited, now: Timestamp)
                    -> Result<Receipt, Denied>;
                fn counts_calls() -> bool;
                fn undo(receipt: Receipt) -> bool;
                fn book_at(n: u64, max_wait: Duration, now: Timestamp) -> Result<Timestamp, Denied>;
                #[cfg(feature = "std")]
                fn park_on_clock(deadline: Timestamp);
                #[cfg(feature = "std")]
                fn acquire_blocking(n: u64) -> Result<(), Denied>;
                #[cfg(feature = "std")]
                fn acquire_blocking_timeout(n: u64, timeout: Duration) -> Result<(), Denied>;
                #[cfg(feature = "std")]
                fn acquire_in_parts_blocking(n: u64) -> Result<(), Denied>;
            }
        }

        impl<L: Settle + ?Sized> Settle for $pointer {
            forward! {
                fn charge_at(n: u64, now: Timestamp);
                fn refund_at(n: u64, now: Timestamp);
            }
        }

        impl<L: Control + ?Sized> Control for $pointer {
            forward! {
                fn usage_at(now: Timestamp) -> Usage;
                fn reset_at(now: Timestamp);
            }
        }

        impl<L: Feedback + ?Sized> Feedback for $pointer {
            forward! {
                fn adopt_used_at(used: u64, now: Timestamp);
                fn pause_until(until: Timestamp);
            }
        }
    };
}

forward_through!(&L);
#[cfg(feature = "alloc")]
forward_through!(alloc::boxed::Box<L>);
#[cfg(feature = "alloc")]
forward_through!(alloc::sync::Arc<L>);
