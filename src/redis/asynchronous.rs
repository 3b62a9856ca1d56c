use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use std::vec::Vec;

use super::engine::Engine;
use super::net::Multiplexed;
use super::{Error, Health, Options, Rule, WindowCounts};

/// [`RedisLimiter`](super::RedisLimiter) for async code. The two kinds can share a limit.
///
/// It needs a Tokio runtime with I/O and time enabled. Calls, and clones, share one connection to
/// each server.
///
/// ```no_run
/// use penstock::Quota;
/// use penstock::redis::{AsyncRedisLimiter, Error};
///
/// async fn serve() -> Result<(), Error> {
///     let quota = Quota::per_second(100);
///     let limiter = AsyncRedisLimiter::connect("redis://127.0.0.1", "api", quota).await?;
///     limiter.try_acquire("alice", 1).await
/// }
/// ```
///
/// # Cancel safety
/// Dropping a call's future harms no other call, but its permits may have been taken.
#[derive(Clone)]
pub struct AsyncRedisLimiter(Arc<Engine<Multiplexed>>);

impl AsyncRedisLimiter {
    /// Connects, as [`RedisLimiter::connect`](super::RedisLimiter::connect) does.
    ///
    /// # Errors
    /// If an argument is invalid, or the server cannot be reached or turns the client away.
    pub async fn connect(url: &str, name: &str, rule: impl Into<Rule>) -> Result<Self, Error> {
        Self::connect_with(url, name, rule, Options::new()).await
    }

    /// [`connect`](AsyncRedisLimiter::connect) with other than the default [`Options`].
    ///
    /// # Errors
    /// As for `connect`, or if an option is out of range.
    pub async fn connect_with(
        url: &str,
        name: &str,
        rule: impl Into<Rule>,
        options: Options,
    ) -> Result<Self, Error> {
        Ok(Self(Arc::new(Engine::connect(url, name, rule.into(), options).await?)))
    }

    /// Takes `n` permits of `key`, or none. A key is any text of up to 1,024 bytes.
    ///
    /// # Errors
    /// If they are not all there, or there is no verdict: see [`Error::kind`].
    pub async fn try_acquire(&self, key: &str, n: u64) -> Result<(), Error> {
        self.0.try_acquire(key, n).await
    }

    /// Books permits, as [`RedisLimiter::reserve`](super::RedisLimiter::reserve) does, and returns
    /// the time to wait before going.
    ///
    /// # Errors
    /// If the wait would be longer, the rule is not a token bucket, or there is no verdict.
    pub async fn reserve(&self, key: &str, n: u64, max_wait: Duration) -> Result<Duration, Error> {
        self.0.reserve(key, n, max_wait).await
    }

    /// The counts of `key` in its open window and those that are kept, oldest first.
    ///
    /// # Errors
    /// Without [`Options::with_history`], or if the server does not answer, under any policy.
    pub async fn history(&self, key: &str) -> Result<Vec<WindowCounts>, Error> {
        self.0.history(key).await
    }

    /// How calls to the server have gone, those of clones included.
    pub fn health(&self) -> Health {
        self.0.monitor.read()
    }
}

impl fmt::Debug for AsyncRedisLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe("AsyncRedisLimiter", f)
    }
}
