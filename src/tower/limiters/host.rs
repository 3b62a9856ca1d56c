//! A table in a file, whose keys are bytes.

use core::time::Duration;
use std::io::{Cursor, Write};

use super::{Budget, Budgets, Charge, KeyedLimiter, Kind, window_of};
use crate::host::HostTable;
use crate::ip_key::IpKey;
use crate::rule::RuleKind;
use crate::time::Clock;

impl<Q, C> KeyedLimiter<Q> for HostTable<C>
where
    Q: KeyBytes + ?Sized,
    C: Clock + Send + Sync + 'static,
{
}

impl<Q: KeyBytes + ?Sized, C: Clock + Send + Sync + 'static> Budgets<Q> for HostTable<C> {
    const KIND: Kind = Kind::Tiered;

    fn with_budget<T>(&self, key: &Q, charge: Charge, then: impl FnOnce(Budget<'_>) -> T) -> T {
        key.with_bytes(|bytes| {
            let front = self.front(bytes, charge.tier).evicting_if(charge.may_evict);
            then(Budget::of(&front.prefetched()))
        })
    }

    fn window(&self, tier: usize) -> Option<Duration> {
        Some(match self.rule(tier)?.kind() {
            RuleKind::TokenBucket(quota) => window_of(quota),
            RuleKind::FixedWindow(window)
            | RuleKind::AlignedWindow(window, _)
            | RuleKind::SlidingWindow(window) => window.period(),
        })
    }
}

/// A key that other processes and languages can spell too.
#[diagnostic::on_unimplemented(message = "a `HostTable`'s key is text, bytes or an `IpKey`")]
pub trait KeyBytes {
    fn with_bytes<T>(&self, then: impl FnOnce(&[u8]) -> T) -> T;
}

impl<Q: AsRef<[u8]> + ?Sized> KeyBytes for Q {
    fn with_bytes<T>(&self, then: impl FnOnce(&[u8]) -> T) -> T {
        then(self.as_ref())
    }
}

impl KeyBytes for IpKey {
    fn with_bytes<T>(&self, then: impl FnOnce(&[u8]) -> T) -> T {
        let mut text = Cursor::new([0; 45]);
        write!(text, "{self}").expect("no address is longer");
        then(&text.get_ref()[..text.position() as usize])
    }
}
