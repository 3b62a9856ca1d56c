//! The async limiters on servers, whose keys are text.

use core::fmt::Display;
use core::time::Duration;
use std::boxed::Box;
use std::string::ToString;
use std::sync::Arc;

use super::{Budget, Budgets, Charge, KeyedLimiter, Kind, StoreCall, StoreFailure, window_of};
use crate::rule::RuleKind;
use crate::store::{Engine, Error, ErrorKind};

macro_rules! stores {
    ($($feature:literal => $limiter:ty),*) => {$(
        #[cfg(feature = $feature)]
        impl<Q: Display + ?Sized> KeyedLimiter<Q> for $limiter {}

        #[cfg(feature = $feature)]
        impl<Q: Display + ?Sized> Budgets<Q> for $limiter {
            const KIND: Kind = Kind::Store;

            fn with_budget<T>(&self, key: &Q, _: Charge, then: impl FnOnce(Budget<'_>) -> T) -> T {
                then(Budget::Stored(&|cost, with_usage| call(&self.0, key, cost, with_usage)))
            }

            fn window(&self, _: usize) -> Option<Duration> {
                Some(window(&self.0))
            }
        }
    )*};
}

stores!(
    "redis-plain" => crate::redis::AsyncRedisLimiter,
    "postgres" => crate::postgres::AsyncPostgresLimiter,
    "zookeeper" => crate::zookeeper::AsyncZooKeeperLimiter
);

fn call(engine: &Arc<Engine>, key: impl Display, cost: u64, with_usage: bool) -> StoreCall {
    let (engine, key) = (engine.clone(), key.to_string());
    Box::pin(async move {
        if with_usage {
            return engine.try_acquire_with_usage(&key, cost).await.map_err(failure);
        }
        match engine.try_acquire(&key, cost).await {
            Ok(()) => Ok((Ok(()), None)),
            Err(error) => Ok((Err(error.denied().ok_or_else(|| failure(error))?), None)),
        }
    })
}

fn failure(error: Error) -> StoreFailure {
    match error.kind() {
        ErrorKind::InvalidInput => StoreFailure::LongKey(Arc::new(error)),
        ErrorKind::ForeignValue => StoreFailure::ForeignValue(Arc::new(error)),
        _ => StoreFailure::Down(Arc::new(error)),
    }
}

fn window(engine: &Engine) -> Duration {
    match engine.rule().kind() {
        RuleKind::TokenBucket(quota) => window_of(quota),
        RuleKind::FixedWindow(window)
        | RuleKind::AlignedWindow(window, _)
        | RuleKind::SlidingWindow(window) => window.period(),
    }
}
