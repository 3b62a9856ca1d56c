use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::vec::Vec;

use super::engine::Engine;
use super::net::Pool;
use super::{Error, Health, Leased, Options, Rule, WindowCounts};

/// A limit for each key, shared by every process that uses the same server and name.
///
/// A decision blocks for one round trip. It is the one that the local limiter with the same rule
/// would make at that microsecond of the server's clock, so there are no `_at` calls. Clones share
/// their connections, and any number of threads may call at once.
///
/// ```no_run
/// use std::time::Duration;
/// use penstock::Window;
/// use penstock::redis::{RedisLimiter, Rule};
///
/// let rule = Rule::sliding_window(Window::new(5, Duration::from_secs(60))?);
/// let logins = RedisLimiter::connect("redis://127.0.0.1", "logins", rule)?;
/// logins.try_acquire("alice", 1)?;
/// # Ok::<(), penstock::redis::Error>(())
/// ```
///
/// When not to use it: on a hot path take a [`lease`](RedisLimiter::lease), and in async code use
/// [`AsyncRedisLimiter`](super::AsyncRedisLimiter).
#[derive(Clone)]
pub struct RedisLimiter(pub(super) Arc<Engine<Pool>>);

impl RedisLimiter {
    /// Connects to `redis://[user:password@]host[:port][/db]`, or over TLS to `rediss://…`.
    ///
    /// For a Cluster, name any one node. `name` sets this limit apart from others on the server,
    /// and has 1 to 1,024 bytes. `rule` is a [`Quota`](crate::Quota) or a [`Rule`].
    ///
    /// # Errors
    /// If an argument is invalid, or the server cannot be reached or turns the client away.
    pub fn connect(url: &str, name: &str, rule: impl Into<Rule>) -> Result<Self, Error> {
        Self::connect_with(url, name, rule, Options::new())
    }

    /// [`connect`](RedisLimiter::connect) with other than the default [`Options`].
    ///
    /// # Errors
    /// As for `connect`, or if an option is out of range.
    pub fn connect_with(
        url: &str,
        name: &str,
        rule: impl Into<Rule>,
        options: Options,
    ) -> Result<Self, Error> {
        finish(Engine::connect(url, name, rule.into(), options)).map(|made| Self(Arc::new(made)))
    }

    /// Takes `n` permits of `key`, or none. A key is any text of up to 1,024 bytes.
    ///
    /// # Errors
    /// If they are not all there, or there is no verdict: see [`Error::kind`].
    pub fn try_acquire(&self, key: &str, n: u64) -> Result<(), Error> {
        finish(self.0.try_acquire(key, n))
    }

    /// Books `n` permits that are due within `max_wait`, and returns the time to wait before going.
    ///
    /// Bookings from all machines come due in arrival order, so with a small burst this is a shared
    /// leaky bucket whose backlog is at most `max_wait`, or 10 years. A booking cannot be cancelled.
    ///
    /// # Errors
    /// If the wait would be longer, the rule is not a token bucket, or there is no verdict.
    pub fn reserve(&self, key: &str, n: u64, max_wait: Duration) -> Result<Duration, Error> {
        finish(self.0.reserve(key, n, max_wait))
    }

    /// The counts of `key` in its open window and those that are kept, oldest first.
    ///
    /// A window in which nothing was asked for is left out.
    ///
    /// # Errors
    /// Without [`Options::with_history`], or if the server does not answer, under any policy.
    pub fn history(&self, key: &str) -> Result<Vec<WindowCounts>, Error> {
        finish(self.0.history(key))
    }

    /// Starts a thread that draws permits of `key` ahead of need, `batch` at a time, each batch good
    /// for `lifetime`. The first draw is made before this returns.
    ///
    /// `batch` is at most the burst. `lifetime` is from 10 ms to a year, and at least twice the time
    /// that refills a batch, since an idle holder lets a batch expire in each lifetime. The
    /// rate is at most 10¹⁰ a second.
    ///
    /// # Errors
    /// If an argument is out of range, the rule is not a token bucket, or the key holds a foreign
    /// value. An outage is no error here: the policy applies until a draw succeeds.
    pub fn lease(&self, key: &str, batch: u64, lifetime: Duration) -> Result<Leased, Error> {
        Leased::start(self.clone(), key, batch, lifetime)
    }

    /// How calls to the server have gone, those of clones and leases included.
    pub fn health(&self) -> Health {
        self.0.monitor.read()
    }
}

impl fmt::Debug for RedisLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe("RedisLimiter", f)
    }
}

/// Runs the engine's async code over a [`Pool`], which blocks where it would otherwise yield.
pub(super) fn finish<T>(work: impl Future<Output = T>) -> T {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a blocking connection never yields"),
    }
}
