//! A lease on a store: spenders race each other, the supplier, the clock and the expiries.

// The modules are private and need a store, so they are compiled here, on loom's atomics.
#[path = "../../src/store/lease/batches.rs"]
#[allow(dead_code)]
mod batches;
#[path = "../../src/store/lease/supplier.rs"]
#[allow(dead_code)]
mod supplier;

mod sync {
    // Not loom's `Arc`, whose counts would order the threads.
    pub use std::sync::Arc;

    pub use loom::sync::atomic::{AtomicBool, AtomicU64, Ordering};

    /// It never times out, so a lost wake-up is a deadlock. Whoever moves the clock unparks.
    pub fn park_timeout(_: std::time::Duration) {
        loom::thread::park();
    }
}

use batches::Batches;
use std::sync::Mutex;
use std::time::Duration;

use loom::sync::mpsc;
use loom::thread::{self, JoinHandle};
use penstock_loom::{self as time, Timestamp};
use supplier::{Draw, Shared, Source, Supplier, Supply, Timing};
use sync::{Arc, AtomicU64, Ordering};

fn at(nanos: u64) -> Timestamp {
    Timestamp::from_nanos(nanos)
}

fn model(body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(body);
}

/// Batches of two permits, with these expiries.
fn holding(expiries: &[u64]) -> Arc<Batches> {
    let batches = Batches::new(2);
    expiries.iter().for_each(|&expires| batches.deposit(at(expires)));
    Arc::new(batches)
}

fn spender(batches: &Arc<Batches>, n: u64, now: u64) -> JoinHandle<Option<bool>> {
    let batches = batches.clone();
    thread::spawn(move || batches.spend(n, n, at(now)))
}

#[test]
fn each_permit_is_spent_once_while_a_batch_arrives() {
    model(|| {
        let batches = holding(&[10]);
        let spenders = [(1, 1), (2, 2)].map(|(n, now)| (n, spender(&batches, n, now)));
        batches.deposit(at(20));
        let spent = spenders.map(|(n, spender)| spender.join().unwrap().map_or(0, |_| n));
        assert_eq!(spent[0] + spent[1] + batches.available(at(3)), 4);
    });
}

#[test]
fn an_expired_batch_is_not_spent_when_its_slot_is_reused() {
    model(|| {
        let batches = holding(&[10, 20]);
        let spenders = [25, 26].map(|now| spender(&batches, 1, now));
        batches.deposit(at(30));
        let spent = spenders.map(|spender| u64::from(spender.join().unwrap().is_some()));
        assert_eq!(spent[0] + spent[1] + batches.available(at(27)), 2);
    });
}

/// A spend's swap relies on this, but loom never lets a swap overtake the load before it.
#[test]
fn whoever_sees_a_reused_slot_sees_that_the_cursor_has_left_it() {
    model(|| {
        let batches = holding(&[10, 20]);
        let other = batches.clone();
        let looks = thread::spawn(move || [25, 25].map(|now| other.available(at(now))));
        batches.deposit(at(30));
        // More than one batch is the new expiry on the oldest permits.
        assert!(looks.join().unwrap().iter().any(|&permits| permits <= 2));
    });
}

#[test]
fn a_new_batch_is_not_forfeited_for_an_old_expiry() {
    model(|| {
        let batches = holding(&[10, 20]);
        let late = spender(&batches, 1, 25);
        batches.deposit(at(30));
        batches.deposit(at(40));
        let spent = u64::from(late.join().unwrap().is_some());
        assert_eq!(spent + batches.available(at(26)), 4);
    });
}

#[test]
fn whoever_leaves_less_than_a_batch_is_told_to_wake_the_supplier() {
    model(|| {
        let batches = holding(&[10, 20]);
        assert_eq!(batches.spend(1, 1, at(0)), Some(true));
        let spenders = [(1, 5), (2, 6), (1, 15)].map(|(n, now)| spender(&batches, n, now));
        let wakes = spenders.map(|spender| spender.join().unwrap() == Some(true));
        assert!(batches.is_low());
        assert_eq!(wakes.iter().filter(|&&wake| wake).count(), 1);
    });
}

const LIFETIME: u64 = 100;

const fn nanos(n: u64) -> Duration {
    Duration::from_nanos(n)
}

#[derive(Clone)]
struct Clock(Arc<AtomicU64>);

impl Clock {
    /// An update reads the latest value, as a real clock does.
    fn advance(&self, by: u64) -> Timestamp {
        at(self.0.fetch_add(by, Ordering::Relaxed) + by)
    }
}

/// A server that gives these replies in turn, each 1 ns after it was asked, and then refuses.
struct Scripted {
    clock: Clock,
    replies: Mutex<std::vec::IntoIter<Draw>>,
    /// Gets the longest wait of each request.
    asked: mpsc::Sender<Duration>,
}

impl Source for Scripted {
    type Error = ();

    fn now(&self) -> Timestamp {
        self.clock.advance(0)
    }

    fn draw(&self, max_wait: Duration) -> Result<Draw, ()> {
        self.asked.send(max_wait).unwrap();
        self.clock.advance(1);
        Ok(self.replies.lock().unwrap().next().unwrap_or(Draw::Refused(nanos(1_000))))
    }

    fn paused_for(&self) -> Option<Duration> {
        None
    }
}

/// A running supplier of batches of two permits, which refill in 20 ns. It has drawn once.
struct Lease {
    shared: Arc<Shared>,
    clock: Clock,
    asked: mpsc::Receiver<Duration>,
    running: JoinHandle<()>,
}

impl Lease {
    fn start(replies: Vec<Draw>) -> Self {
        let (shared, clock) = (Arc::new(Shared::new(2)), Clock(Arc::new(AtomicU64::new(0))));
        let (sender, asked) = mpsc::channel();
        let replies = Mutex::new(replies.into_iter());
        let source = Scripted { clock: clock.clone(), replies, asked: sender };
        let timing = Timing { lifetime: nanos(LIFETIME), refill: nanos(20), gap: nanos(10) };
        let supplier = Supplier::start(source, timing, shared.clone()).unwrap();
        assert_eq!(asked.recv().unwrap(), Duration::ZERO);
        Self { shared, clock, asked, running: thread::spawn(|| supplier.run()) }
    }

    /// Spends as `Leased` does, and tells how many permits it got.
    fn spender(&self, n: u64) -> impl Fn() -> u64 + use<> {
        let (shared, clock) = (self.shared.clone(), self.clock.clone());
        let supplier = self.running.thread().clone();
        move || {
            let spent = shared.batches.spend(n, n, clock.advance(0));
            if spent == Some(true) {
                supplier.unpark();
            }
            spent.map_or(0, |_| n)
        }
    }

    fn pass(&self, time: u64) {
        self.clock.advance(time);
        self.running.thread().unpark();
    }

    /// Also tells how many requests have not been received.
    fn stop(self) -> (Arc<Shared>, usize) {
        self.shared.stop();
        self.running.thread().unpark();
        self.running.join().unwrap();
        (self.shared, std::iter::from_fn(|| self.asked.try_recv().ok()).count())
    }
}

const AT_ONCE: Draw = Draw::Due(Duration::ZERO);

#[test]
fn racing_spenders_wake_the_supplier_for_exactly_one_batch() {
    model(|| {
        let lease = Lease::start(vec![AT_ONCE; 3]);
        let other = thread::spawn(lease.spender(1));
        assert_eq!(lease.spender(1)(), 1);
        lease.asked.recv().unwrap();
        assert_eq!(other.join().unwrap(), 1);
        let (shared, further_draws) = lease.stop();
        assert_eq!((further_draws, shared.supply()), (0, Supply::Stopped));
        assert!([0, 2].contains(&shared.batches.available(at(2))));
    });
}

#[test]
fn a_booked_batch_is_spent_only_from_when_it_is_due_until_it_expires() {
    model(|| {
        // Asked at 0 and answered at 1: it is due at 11, and good until 110.
        let lease = Lease::start(vec![Draw::Due(nanos(10))]);
        lease.pass(9);
        let (shared, clock) = (lease.shared.clone(), lease.clock.clone());
        let spender = thread::spawn(move || {
            let spent = shared.batches.spend(1, 1, clock.advance(0));
            assert!(spent.is_none() || clock.advance(0) >= at(11));
            u64::from(spent.is_some())
        });
        lease.pass(1);
        let spent = spender.join().unwrap();
        // Near its expiry the batch is renewed, so by then it has been deposited.
        lease.pass(74);
        lease.asked.recv().unwrap();
        let (shared, _) = lease.stop();
        assert_eq!([109, 110].map(|now| shared.batches.available(at(now))), [2 - spent, 0]);
    });
}

#[test]
fn a_supplier_waits_out_a_line_and_a_gap_before_it_books() {
    model(|| {
        // At 1, others are in line for 30 more.
        let lease = Lease::start(vec![Draw::Refused(nanos(50)), Draw::Refused(nanos(20))]);
        lease.pass(29);
        lease.pass(1);
        assert_eq!(lease.asked.recv().unwrap(), Duration::ZERO);
        assert!(lease.clock.advance(0) >= at(31));
        while lease.shared.next_batch() != at(52) {
            thread::yield_now();
        }
        lease.pass(9);
        lease.pass(1);
        assert_eq!(lease.asked.recv().unwrap(), nanos(LIFETIME));
        assert_eq!(lease.stop().1, 0);
    });
}

#[test]
fn whoever_spends_a_batch_sees_that_the_outage_is_over() {
    model(|| {
        let lease = Lease::start(vec![Draw::Outage, AT_ONCE]);
        assert_eq!(lease.shared.supply(), Supply::Outage);
        lease.pass(supplier::RETRY_PAUSE.as_nanos() as u64);
        // Whoever has spent the new batch must not then be served by the failure policy as well.
        if lease.spender(2)() == 2 {
            assert_eq!(lease.shared.supply(), Supply::Flowing);
        }
        lease.asked.recv().unwrap();
        lease.stop();
    });
}
