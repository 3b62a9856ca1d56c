//! Every kind of limiter, as a policy sees it: given a key and a tier, it has a budget.

#[cfg(feature = "host")]
mod host;
#[cfg(any(feature = "redis-plain", feature = "postgres", feature = "zookeeper"))]
mod store;

use core::borrow::Borrow;
use core::hash::{BuildHasher, Hash};
use core::pin::Pin;
use core::time::Duration;
use std::boxed::Box;
use std::sync::Arc;

use super::refusal::StoreFailure;
use crate::denied::Denied;
use crate::limit::{Control, Limit};
use crate::limiter::{Keyed, KeyedWindow, Tiered};
use crate::rule::{Quota, Usage};
use crate::time::Clock;

/// A limiter that a [`Policy`](super::Policy) can ask about keys of type `Q`. It is sealed.
///
/// | limiter | its keys |
/// | --- | --- |
/// | [`Keyed<K>`], [`KeyedWindow<K>`], [`Tiered<K>`] | `K`, or what borrows as it, such as `String` for `str` |
/// | `host::HostTable` | text or bytes; an [`IpKey`](crate::IpKey) goes in as its text |
/// | an async limiter on Redis, PostgreSQL or ZooKeeper | the text of anything that is `Display` |
/// | an `Arc` of one, or a `&'static` | the same |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot limit requests by keys of type `{Q}`",
    note = "a `Keyed<K>`, `KeyedWindow<K>` or `Tiered<K>` takes keys that borrow as `K`: for text, use `str`",
    note = "a limit without keys goes in `Policy::for_all`, and a `LimitReq` in `LimitReqLayer`",
    note = "on a store, use the async limiter, such as `AsyncRedisLimiter`"
)]
pub trait KeyedLimiter<Q: ?Sized>: Budgets<Q> {}

/// The calls of a [`KeyedLimiter`], which no other crate can name.
pub trait Budgets<Q: ?Sized>: Send + Sync + 'static {
    const KIND: Kind;

    /// Lends the budget to `then`, since it may be a view that lives on the stack.
    fn with_budget<T>(&self, key: &Q, tier: usize, then: impl FnOnce(Budget<'_>) -> T) -> T;

    /// The time in which a whole budget comes back, if it is known.
    fn window(&self, tier: usize) -> Option<Duration>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// One budget for all requests. The other kinds have one for each key.
    Single,
    Table,
    Tiered,
    Store,
}

/// What one request is charged to.
#[allow(missing_debug_implementations)]
pub enum Budget<'a> {
    /// A local limit, and the same again if it can tell its usage.
    Local(&'a dyn Limit, Option<&'a dyn Control>),
    /// Given a cost and whether the usage is wanted, it makes the call to the store.
    Stored(&'a dyn Fn(u64, bool) -> StoreCall),
}

pub type StoreCall = Pin<Box<dyn Future<Output = StoreReply> + Send>>;
pub type StoreReply = Result<(Result<(), Denied>, Option<Usage>), StoreFailure>;

impl<'a> Budget<'a> {
    #[inline]
    fn of(limit: &'a impl Control) -> Self {
        Self::Local(limit, Some(limit))
    }
}

/// A bucket is advertised as its burst in the time that refills it, which is never above its rate.
fn window_of(quota: Quota) -> Duration {
    quota.refill_time(quota.burst())
}

/// One budget for all requests.
pub(super) struct Single<L>(pub(super) L);

impl<L: Control + Send + Sync + 'static> Budgets<()> for Single<L> {
    const KIND: Kind = Kind::Single;

    #[inline]
    fn with_budget<T>(&self, (): &(), _: usize, then: impl FnOnce(Budget<'_>) -> T) -> T {
        then(Budget::of(&self.0))
    }

    fn window(&self, _: usize) -> Option<Duration> {
        None
    }
}

/// One budget for all requests, which cannot tell its usage.
pub(super) struct SingleWithoutUsage<L>(pub(super) L);

impl<L: Limit + Send + Sync + 'static> Budgets<()> for SingleWithoutUsage<L> {
    const KIND: Kind = Kind::Single;

    #[inline]
    fn with_budget<T>(&self, (): &(), _: usize, then: impl FnOnce(Budget<'_>) -> T) -> T {
        then(Budget::Local(&self.0, None))
    }

    fn window(&self, _: usize) -> Option<Duration> {
        None
    }
}

/// Writes both traits for a table in this process, from its view of a key and its window.
macro_rules! table {
    ($table:ident, $kind:ident, |$this:ident, $key:ident, $tier:pat_param| $view:expr, $window:expr) => {
        #[diagnostic::do_not_recommend]
        impl<K, Q, C, S> KeyedLimiter<Q> for $table<K, C, S>
        where
            K: Hash + ?Sized + 'static,
            Q: Borrow<K> + ?Sized,
            C: Clock + Send + Sync + 'static,
            S: BuildHasher + Send + Sync + 'static,
        {
        }

        impl<K, Q, C, S> Budgets<Q> for $table<K, C, S>
        where
            K: Hash + ?Sized + 'static,
            Q: Borrow<K> + ?Sized,
            C: Clock + Send + Sync + 'static,
            S: BuildHasher + Send + Sync + 'static,
        {
            const KIND: Kind = Kind::$kind;

            #[inline]
            fn with_budget<T>(
                &self,
                key: &Q,
                $tier: usize,
                then: impl FnOnce(Budget<'_>) -> T,
            ) -> T {
                let ($this, $key): (_, &K) = (self, key.borrow());
                then(Budget::of(&$view))
            }

            fn window(&self, $tier: usize) -> Option<Duration> {
                let $this = self;
                $window
            }
        }
    };
}

table!(Keyed, Table, |table, key, _| table.key(key), Some(window_of(table.quota())));
table!(KeyedWindow, Table, |table, key, _| table.key(key), Some(table.window().period()));
table!(Tiered, Tiered, |table, key, tier| table.key(key, tier), table.quota(tier).map(window_of));

macro_rules! pointer {
    ($pointer:ty) => {
        impl<Q: ?Sized, L: KeyedLimiter<Q>> KeyedLimiter<Q> for $pointer {}

        impl<Q: ?Sized, L: Budgets<Q>> Budgets<Q> for $pointer {
            const KIND: Kind = L::KIND;

            #[inline]
            fn with_budget<T>(
                &self,
                key: &Q,
                tier: usize,
                then: impl FnOnce(Budget<'_>) -> T,
            ) -> T {
                L::with_budget(self, key, tier, then)
            }

            fn window(&self, tier: usize) -> Option<Duration> {
                L::window(self, tier)
            }
        }
    };
}

pointer!(Arc<L>);
pointer!(&'static L);
