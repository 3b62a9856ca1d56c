//! A shared limit with the network off the hot path.

mod stock;
mod supplier;

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;
use std::{fmt, format_args};

use supplier::{RETRY_PAUSE, Shared, Supplier, Supply};

use super::{Error, ErrorKind, Health, OnFailure, RedisLimiter, lock};
use crate::config_error::ConfigError;
use crate::denied::{Denied, Reason};
use crate::limit::{Limit, Receipt};
use crate::limiter::TokenBucket;
use crate::rule::{YEAR, check_request};
use crate::time::Timestamp;

/// The stock numbers its permits in 64 bits, which at this rate last 58 years.
const MAX_PER_SECOND: u64 = 10_000_000_000;
const SHORTEST_LIFETIME: Duration = Duration::from_millis(10);
/// The wait that a refusal names while a draw is under way, whose end nobody knows.
const SHORTEST_WAIT: Duration = Duration::from_micros(500);

/// One key of a shared token bucket, as a [`Limit`] whose calls never touch the network.
///
/// A thread draws permits from Redis a batch at a time, ahead of need.
/// [`RedisLimiter::lease`] starts it, and [`stop`](Leased::stop) or dropping ends it.
///
/// ```no_run
/// use std::time::Duration;
/// use penstock::redis::RedisLimiter;
/// use penstock::{Limit, Quota};
///
/// let shared = RedisLimiter::connect("redis://127.0.0.1", "feed", Quota::per_second(100_000))?;
/// let limit = shared.lease("all", 500, Duration::from_secs(1))?;
/// if limit.try_acquire(1).is_ok() {
///     println!("sent");
/// }
/// # Ok::<(), penstock::redis::Error>(())
/// ```
///
/// # The fleet's bound
/// With rate r, burst B and N leases on a key, the permits granted in any span of real time t,
/// direct calls included, are at most B + r·t + min(2·N·batch, r·lifetime). What
/// [`OnFailure`] grants in an outage comes on top.
///
/// # What it gives up
/// - A call takes at most one batch, and can be refused while Redis or other processes have permits.
///   `retry_after` is when the next batch is expected.
/// - Permits that expire are lost: an idle lease wastes a batch in each ¾ of its lifetime.
/// - The call that breaks into a batch wakes the thread, which is a system call.
/// - The time given to an `_at` call serves only to expire leases, and must be a current reading of
///   [`SystemClock`](crate::SystemClock). Taken permits cannot be undone.
pub struct Leased {
    shared: Arc<Shared>,
    limiter: RedisLimiter,
    local: Option<TokenBucket>,
    supplier: Thread,
    running: Mutex<Option<JoinHandle<()>>>,
}

impl Leased {
    pub(super) fn start(
        limiter: RedisLimiter,
        key: &str,
        batch: u64,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        let quota = limiter.0.rule.quota_for("lease")?;
        ConfigError::check_rate(quota.permits(), quota.period(), MAX_PER_SECOND)?;
        ConfigError::check_count("batch", batch, 1, quota.burst())?;
        let shortest = (quota.refill_time(batch) * 2).max(SHORTEST_LIFETIME);
        ConfigError::check_time("lifetime for this batch", lifetime, shortest, YEAR)?;
        let stored_key = limiter.0.prefix.key(key)?;

        let shared = Arc::new(Shared::new(batch));
        let supplier = Supplier::start(limiter.clone(), stored_key, lifetime, shared.clone())?;
        let builder = thread::Builder::new().name("penstock-lease".into());
        let running = builder.spawn(|| supplier.run()).map_err(|error| {
            Error::new(ErrorKind::Unavailable, format_args!("cannot start a thread: {error}"))
        })?;
        let local = match limiter.0.options.failure_policy {
            OnFailure::Local { quota, .. } => Some(TokenBucket::new(quota)),
            OnFailure::Refuse | OnFailure::Allow => None,
        };
        let supplier = running.thread().clone();
        Ok(Self { shared, limiter, local, supplier, running: Mutex::new(Some(running)) })
    }

    /// Ends the thread, and waits for it: at most the limiter's timeout.
    ///
    /// Permits in hand stay good until they expire. After that every call is refused, with
    /// [`Reason::Unavailable`] and no time to retry.
    pub fn stop(&self) {
        self.shared.stop();
        self.supplier.unpark();
        if let Some(running) = lock(&self.running).take() {
            // A panic there has been reported already, and this may run in `drop`.
            drop(running.join());
        }
    }

    /// The [health](RedisLimiter::health) of the limiter that this lease came from.
    pub fn health(&self) -> Health {
        self.limiter.health()
    }

    /// The verdict when the stock is short. `ask_local` puts the call to the fallback.
    #[cold]
    fn without_stock(
        &self,
        now: Timestamp,
        ask_local: impl FnOnce(&TokenBucket) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        match (self.shared.supply(), &self.local) {
            (Supply::Flowing, _) => {
                let due = self.shared.next_lease().max(now + SHORTEST_WAIT);
                Err(Denied::until(Reason::Exhausted, due, now))
            }
            (Supply::Outage, Some(local)) => ask_local(local),
            (Supply::Outage, None) if self.allows_in_outage() => Ok(()),
            (Supply::Stopped, _) => Err(Denied::new(Reason::Unavailable, None)),
            _ => Err(Denied::new(Reason::Unavailable, Some(RETRY_PAUSE))),
        }
    }

    fn allows_in_outage(&self) -> bool {
        self.limiter.0.options.failure_policy == OnFailure::Allow
    }
}

impl Limit for Leased {
    #[inline]
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    #[inline]
    fn try_acquire_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        self.take_at(n, 0, now).map(drop)
    }

    fn check_at(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        if n == 0 {
            return Ok(());
        }
        check_request(n, self.shared.stock.batch(), now)?;
        if n <= self.shared.stock.available(now) {
            return Ok(());
        }
        self.without_stock(now, |local| local.check_at(n, now))
    }

    fn available_at(&self, now: Timestamp) -> u64 {
        let by_policy = match (self.shared.supply(), &self.local) {
            _ if now > Timestamp::HORIZON => return 0,
            (Supply::Outage, Some(local)) => local.available_at(now),
            (Supply::Outage, None) if self.allows_in_outage() => u64::MAX,
            _ => 0,
        };
        self.shared.stock.available(now).max(by_policy).min(self.shared.stock.batch())
    }

    #[inline]
    fn take_at(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        if n > 0 {
            let need = n.saturating_add(keep);
            check_request(need, self.shared.stock.batch(), now)?;
            match self.shared.stock.spend(n, need, now) {
                Some(true) => self.supplier.unpark(),
                Some(false) => {}
                None => self.without_stock(now, |local| local.take_at(n, keep, now).map(drop))?,
            }
        }
        Ok(Receipt::default())
    }
}

impl Drop for Leased {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Leased {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leased")
            .field("limiter", &self.limiter)
            .field("batch", &self.shared.stock.batch())
            .field("supply", &self.shared.supply())
            .finish_non_exhaustive()
    }
}
