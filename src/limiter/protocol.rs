//! What the limiters whose state can live outside them have in common.
//!
//! Such a limiter has three parts. The *rule* is arithmetic, in `rule/`. The *words* are the atomics
//! that hold its state, on the heap or in a mapped file. The *protocol* borrows the words, and
//! applies the rule to them. Since the words may be in a file, every protocol keeps two promises:
//!
//! - A caller that stops for good at any instruction holds up nobody, and mints no permit.
//! - Whatever the words hold, each call returns, without a panic.

use super::pause::Pause;
use crate::denied::Denied;
use crate::limit::Receipt;
use crate::rule::{Usage, Window};
use crate::time::Timestamp;

/// The calls of `Limit`, `Settle` and `Feedback`, on borrowed words. Every `n` is above zero.
pub(crate) trait Protocol {
    fn pause(&self) -> &Pause;
    /// Heeds the pause, as `check` does.
    fn take(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied>;
    fn check(&self, n: u64, now: Timestamp) -> Result<(), Denied>;
    /// Leaves the pause to the caller, as `usage` does.
    fn available(&self, now: Timestamp) -> u64;
    fn usage(&self, now: Timestamp) -> Usage;
    fn undo(&self, receipt: Receipt) -> bool;
    fn charge(&self, n: u64, now: Timestamp);
    fn refund(&self, n: u64, now: Timestamp);
    fn adopt(&self, n: u64, now: Timestamp);
}

/// The rule of a window, as its protocol reads it on each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) limit: u64,
    /// In nanoseconds, and never zero. A sliding window's includes its margin.
    pub(crate) period: u64,
    /// An edge of an aligned window in a file. A `FixedWindow` keeps its edges in its word.
    pub(crate) boundary: Option<Timestamp>,
}

impl Terms {
    #[inline]
    pub(crate) fn of(window: Window) -> Self {
        Self { limit: window.limit(), period: window.period_nanos(), boundary: None }
    }
}

/// Implements `Limit`, `Settle`, `Feedback` and `Control` for a type that has a `clock` field,
/// a `protocol()` and a `forget_usage(now)`.
macro_rules! impl_limit_by_protocol {
    ($type:ty $(where $clock:ident)?) => {
        const _: () = {
            use $crate::denied::Denied;
            use $crate::limit::{Control, Feedback, Limit, Receipt, Settle};
            use $crate::limiter::Protocol;
            use $crate::rule::Usage;
            use $crate::time::{Clock, Timestamp};

            impl$(<$clock: Clock>)? Limit for $type {
                $crate::limit::use_clock!();

                #[inline(always)]
                fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
                    self.take_at(n, 0, now).map(drop)
                }

                #[inline]
                fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
                    if n == 0 { Ok(()) } else { self.protocol().check(n, now) }
                }

                fn available_at(&self, now: Timestamp) -> u64 {
                    let protocol = self.protocol();
                    protocol.pause().cap(now, protocol.available(now))
                }

                #[inline(always)]
                fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
                    if n == 0 { Ok(Receipt::default()) } else { self.protocol().take(n, keep, now) }
                }

                fn undo(&self, receipt: Receipt) -> bool {
                    self.protocol().undo(receipt)
                }
            }

            impl$(<$clock: Clock>)? Settle for $type {
                fn charge_at(&self, n: u64, now: Timestamp) {
                    if n > 0 {
                        self.protocol().charge(n, now);
                    }
                }

                fn refund_at(&self, n: u64, now: Timestamp) {
                    if n > 0 {
                        self.protocol().refund(n, now);
                    }
                }
            }

            impl$(<$clock: Clock>)? Feedback for $type {
                fn adopt_used_at(&self, used: u64, now: Timestamp) {
                    if used > 0 {
                        self.protocol().adopt(used, now);
                    }
                }

                fn pause_until(&self, until: Timestamp) {
                    self.protocol().pause().extend(until);
                }
            }

            impl$(<$clock: Clock>)? Control for $type {
                fn usage_at(&self, now: Timestamp) -> Usage {
                    let protocol = self.protocol();
                    protocol.usage(now).with_pause(protocol.pause().left_at(now))
                }

                fn reset_at(&self, now: Timestamp) {
                    self.forget_usage(now);
                    self.protocol().pause().lift();
                }
            }
        };
    };
}
pub(crate) use impl_limit_by_protocol;
