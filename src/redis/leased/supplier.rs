//! The thread that draws leases.
//!
//! It books each batch as a reservation, so processes that all want more take turns, and none polls.

use std::string::String;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use super::stock::Stock;
use crate::redis::blocking::finish;
use crate::redis::{Error, RedisLimiter};
use crate::time::Timestamp;

/// The time between tries while the server fails.
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// How the latest draw went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Supply {
    Flowing,
    Outage,
    ForeignValue,
    Stopped,
}

/// What the supplier and the spenders share.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) stock: Stock,
    // The rest is Relaxed throughout: each is a report by itself, and publishes no other memory.
    supply: AtomicU8,
    next_lease: AtomicU64,
    stopped: AtomicBool,
}

impl Shared {
    pub(super) fn new(batch: u64) -> Self {
        Self {
            stock: Stock::new(batch),
            supply: AtomicU8::new(Supply::Flowing as u8),
            next_lease: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
        }
    }

    pub(super) fn supply(&self) -> Supply {
        if self.stopped.load(Ordering::Relaxed) {
            return Supply::Stopped;
        }
        let supply = usize::from(self.supply.load(Ordering::Relaxed));
        [Supply::Flowing, Supply::Outage, Supply::ForeignValue][supply]
    }

    /// When the next lease is expected. It may be in the past.
    pub(super) fn next_lease(&self) -> Timestamp {
        Timestamp::from_nanos(self.next_lease.load(Ordering::Relaxed))
    }

    /// The supplier sees this once it is unparked.
    pub(super) fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }
}

pub(super) struct Supplier {
    limiter: RedisLimiter,
    stored_key: String,
    lifetime: Duration,
    shared: Arc<Shared>,
    next: Step,
}

#[derive(Clone, Copy)]
enum Step {
    /// Draw at this time, and no sooner.
    Retry(Timestamp),
    /// Draw when the stock runs low, or at this time.
    Renew(Timestamp),
    Deposit {
        due: Timestamp,
        expires: Timestamp,
    },
}

impl Supplier {
    /// Makes the first draw.
    pub(super) fn start(
        limiter: RedisLimiter,
        stored_key: String,
        lifetime: Duration,
        shared: Arc<Shared>,
    ) -> Result<Self, Error> {
        let next = Step::Retry(Timestamp::ZERO);
        let mut supplier = Self { limiter, stored_key, lifetime, shared, next };
        supplier.draw()?;
        if let Step::Deposit { due, expires } = supplier.next
            && due <= Timestamp::now()
        {
            supplier.deposit(expires);
        }
        Ok(supplier)
    }

    pub(super) fn run(mut self) {
        while self.shared.supply() != Supply::Stopped {
            let (Step::Retry(at) | Step::Renew(at) | Step::Deposit { due: at, .. }) = self.next;
            let wait = at.saturating_duration_since(Timestamp::now());
            let low = matches!(self.next, Step::Renew(_)) && self.shared.stock.is_low();
            match self.next {
                _ if !wait.is_zero() && !low => thread::park_timeout(wait),
                Step::Deposit { expires, .. } => self.deposit(expires),
                // The error has gone to the limiter's health, and its kind to the spenders.
                Step::Retry(_) | Step::Renew(_) => drop(self.draw()),
            }
        }
    }

    fn deposit(&mut self, expires: Timestamp) {
        self.shared.stock.deposit(expires);
        // Early, so that a quiet process is not without permits while the next draw is under way.
        self.next = Step::Renew(expires - self.lifetime / 4);
    }

    /// Fails only for a foreign value.
    fn draw(&mut self) -> Result<(), Error> {
        // Before the draw, so that the process never has more than two batches to its name.
        self.shared.stock.forfeit_all_but_newest();
        let (batch, sent) = (self.shared.stock.batch(), Timestamp::now());
        let verdict = finish(self.limiter.0.ask(&self.stored_key, batch, self.lifetime));
        let received = Timestamp::now();

        let retry = received + RETRY_PAUSE;
        let (supply, next_lease, next) = match &verdict {
            // The script ran between `sent` and `received`, so each end takes the safe one.
            Ok(delay) => {
                let (due, expires) = (received + *delay, sent + *delay + self.lifetime);
                (Supply::Flowing, due, Step::Deposit { due, expires })
            }
            Err(error) => match error.retry_after() {
                Some(wait) => {
                    // A wait within the lifetime comes from another node's rate, and cannot be booked.
                    let bookable = if wait > self.lifetime { wait - self.lifetime } else { wait };
                    // Not later than a lifetime: the key may be reset or its quota raised.
                    let pause = bookable.min(self.lifetime);
                    (Supply::Flowing, received + wait, Step::Retry(received + pause))
                }
                None if error.is_outage() => (Supply::Outage, retry, Step::Retry(retry)),
                None => (Supply::ForeignValue, retry, Step::Retry(retry)),
            },
        };
        self.next = next;
        self.shared.next_lease.store(next_lease.as_nanos(), Ordering::Relaxed);
        self.shared.supply.store(supply as u8, Ordering::Relaxed);
        if supply == Supply::ForeignValue { verdict.map(drop) } else { Ok(()) }
    }
}
