//! How those who wait for one limit take turns, and reach its rate.
//!
//! The waiters are stepped by hand on a manual clock, so each run is the same.

use penstock::plumbing::{Manner, Moment, Step, Waiter};
use penstock::queue::{self, TryRecvError};
use penstock::{Denied, TokenBucket, acquire_all_blocking, acquire_all_blocking_timeout};

use super::prelude::*;
use super::timing::skipping_waits;

group!(turns in turns:
    twenty_waiters_go_in_turn_and_none_times_out,
    a_waiter_that_stops_looking_holds_others_up_for_100_ms_at_most,
    a_waiter_that_leaves_holds_nobody_up,
    a_call_that_does_not_wait_ignores_those_who_do,
);
group!(weighted_turns in turns:
    a_large_request_is_not_starved_by_small_ones,
    the_first_to_wake_does_not_take_all_that_has_come_free,
    two_polled_queues_take_turns_whatever_their_costs,
    a_wait_for_two_costs_pays_both_or_neither,
);
group!(late_timers in turns: a_timer_that_is_late_by_under_2_ms_costs_no_rate);
group!(paused_waits in turns: a_pause_holds_a_thread_that_waits_already);

/// A caller that waits for `n` permits again and again, and sleeps for as long as it is told to.
struct Looper {
    n: u64,
    timeout: Duration,
    waiter: Waiter,
    began: Option<Timestamp>,
    wakes: Timestamp,
    /// How long each of its waits took.
    waits: Vec<Result<Duration, Denied>>,
}

impl Looper {
    fn new(n: u64, timeout: Duration) -> Self {
        let waiter = Waiter::new(Manner::Takes);
        Self { n, timeout, waiter, began: None, wakes: T0, waits: Vec::new() }
    }

    fn run(&mut self, limit: &dyn Limit) {
        let now = limit.now();
        while self.wakes <= now {
            let began = *self.began.get_or_insert(now);
            match self.waiter.step(limit, self.n, Moment::read(limit), began + self.timeout) {
                Step::Sleep(sleep) => self.wakes = now + sleep.length(),
                Step::Done(verdict) => {
                    self.waits.push(verdict.map(|()| now.saturating_duration_since(began)));
                    self.began = None;
                    if verdict.is_err() {
                        return;
                    }
                }
            }
        }
    }

    fn longest_wait(&self) -> Duration {
        self.waits.iter().map(|wait| wait.unwrap()).max().expect("it was never served")
    }
}

/// Moves the clock in steps of `step`. The first looper always wakes first, so it wins any race.
fn run(subject: &Subject, loopers: &mut [Looper], step: Duration, steps: u32) {
    let limit = subject.limit();
    for _ in 0..steps {
        loopers.iter_mut().for_each(|looper| looper.run(&*limit));
        subject.clock.advance(step);
    }
}

pub fn a_large_request_is_not_starved_by_small_ones(kind: Kind) {
    let subject = kind.per(10, ms(100));
    let mut loopers = [1, 1, 1, 1, 10].map(|n| Looper::new(n, HOUR));
    run(&subject, &mut loopers[..4], ms(1), 250);
    run(&subject, &mut loopers, ms(1), 310);
    assert!(loopers[4].longest_wait() <= ms(300), "{:?}", loopers[4].waits);
    run(&subject, &mut loopers, ms(1), 3_000);
    for looper in loopers {
        assert!(looper.waits.len() >= 5 && looper.longest_wait() <= ms(600), "{:?}", looper.waits);
    }
}

pub fn twenty_waiters_go_in_turn_and_none_times_out(kind: Kind) {
    let subject = kind.per(1, ms(10));
    let mut loopers: Vec<_> = (0..20).map(|_| Looper::new(1, secs(1))).collect();
    run(&subject, &mut loopers, ms(1), 2_000);
    assert!(loopers.iter().all(|looper| looper.longest_wait() <= ms(300)));
    let granted: usize = loopers.iter().map(|looper| looper.waits.len()).sum();
    assert!((195..=201).contains(&granted), "{granted}");
}

pub fn the_first_to_wake_does_not_take_all_that_has_come_free(kind: Kind) {
    let subject = kind.per(100, secs(1));
    let mut loopers: Vec<_> = (0..20).map(|_| Looper::new(1, HOUR)).collect();
    (1..20).for_each(|arrived| run(&subject, &mut loopers[..arrived], ms(1), 1));
    run(&subject, &mut loopers, ms(1), 3_081);
    assert!(loopers.iter().all(|looper| looper.longest_wait() <= ms(1_010)));
    let granted: usize = loopers.iter().map(|looper| looper.waits.len()).sum();
    assert!((400..=410).contains(&granted), "{granted}");
}

/// A limit of one permit in 10 ms, and a waiter that has claimed the next one.
fn claimed(kind: Kind) -> (Subject, Looper) {
    let (subject, mut first) = (kind.per(1, ms(10)), Looper::new(1, HOUR));
    first.run(&*subject.limit());
    // A cold `WarmUp` takes longer than the others.
    subject.clock.advance(ms(20));
    (subject, first)
}

pub fn a_waiter_that_stops_looking_holds_others_up_for_100_ms_at_most(kind: Kind) {
    let (subject, _suspended) = claimed(kind);
    let mut second = [Looper::new(1, HOUR)];
    run(&subject, &mut second, ms(1), 60);
    assert_eq!(second[0].waits, [], "the claim was overtaken");
    run(&subject, &mut second, ms(1), 20);
    assert!(second[0].longest_wait() <= ms(80));
}

pub fn a_waiter_that_leaves_holds_nobody_up(kind: Kind) {
    let (subject, mut first) = claimed(kind);
    assert_eq!(refusal(subject.limit().acquire_blocking_timeout(1, ms(0))), Some(Exhausted));
    first.waiter.leave(&*subject.limit());
    assert_eq!(subject.limit().acquire_blocking_timeout(1, ms(0)), Ok(()));
}

pub fn a_call_that_does_not_wait_ignores_those_who_do(kind: Kind) {
    let (subject, _first) = claimed(kind);
    assert_eq!(subject.limit().try_acquire(1), Ok(()));
}

pub fn two_polled_queues_take_turns_whatever_their_costs(kind: Kind) {
    let subject = kind.per(2_000, ms(10));
    let limit = subject.limit();
    let mut queues = [100, 1_200].map(|cost| (cost, queue::bounded(1, &*limit), 0));
    for _ in 0..1_000 {
        for (cost, (sender, receiver), bytes) in &mut queues {
            loop {
                let _ = sender.with_cost(*cost).try_send(());
                match receiver.try_recv() {
                    Ok(()) => *bytes += *cost,
                    Err(TryRecvError::Limited(_)) => break,
                    Err(other) => panic!("{other}"),
                }
            }
        }
        subject.clock.advance(ms(1));
    }
    let [(_, _, small), (_, _, large)] = queues;
    assert!(small / 100 >= 100 && large / 1_200 >= 45, "{small} and {large} bytes");
    assert!((190_000..=202_000).contains(&(small + large)), "{small} and {large} bytes");
}

pub fn a_wait_for_two_costs_pays_both_or_neither(kind: Kind) {
    let subject = skipping_waits(kind, 10, MINUTE);
    let limit = subject.limit();
    let other =
        TokenBucket::new(Quota::per_hour(1).with_burst(9)).with_clock(subject.clock.clone());
    let costs: [(&dyn Limit, u64); 2] = [(&other, 3), (&*limit, 10)];
    assert_eq!(acquire_all_blocking(&costs), Ok(()));
    let late = acquire_all_blocking_timeout(&costs, secs(1)).unwrap_err();
    assert_eq!((late.member(), other.available(), limit.now()), (Some(1), 6, START));
    assert_eq!(acquire_all_blocking(&costs), Ok(()));
    assert_eq!((other.available(), limit.available(), limit.now()), (3, 0, START + MINUTE));
}

pub fn a_timer_that_is_late_by_under_2_ms_costs_no_rate(kind: Kind) {
    let subject = kind.per(1, secs(1) / 900);
    let mut looper = [Looper::new(1, HOUR)];
    run(&subject, &mut looper, Duration::from_micros(1_600), 1_250);
    assert!((1_795..=1_801).contains(&looper[0].waits.len()), "{}", looper[0].waits.len());
}

pub fn a_pause_holds_a_thread_that_waits_already(kind: Kind) {
    let subject = kind.per(1, secs(1));
    subject.limit().drain();
    let went = thread::scope(|scope| {
        let waiter = scope.spawn(|| subject.limit().acquire_blocking(1).map(|()| subject.now()));
        until(|| subject.clock.sleepers() == 1);
        subject.pause_for(0, secs(5));
        for _ in 0..4 {
            subject.clock.advance(secs(1));
            (0..100).for_each(|_| thread::yield_now());
        }
        subject.clock.advance(secs(1));
        waiter.join().unwrap()
    });
    assert_eq!(went, Ok(START + secs(5)));
}
