//! Every core calls without pause, against a rate that is a tenth of what they ask for.

use std::hint::black_box;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use governor::RateLimiter;
use penstock::{Limit, Quota, Sharded, TokenBucket};

use crate::common::{cores, for_governor, race};

pub fn report(shrink: u64) {
    println!(
        "\n| demand at ten times the rate | ns a call | demand over rate | share of the limit granted |"
    );
    println!("| --- | ---: | ---: | ---: |");
    let length = Duration::from_secs(1) / shrink as u32;
    row("governor", length, |quota| {
        let governor = CachePadded::new(RateLimiter::direct(for_governor(quota)));
        flood(length, || black_box(&governor).check().is_ok())
    });
    row("TokenBucket", length, |quota| {
        let bucket = CachePadded::new(TokenBucket::new(quota));
        flood(length, || black_box(&bucket).try_acquire(1).is_ok())
    });
    row("Sharded", length, |quota| {
        let sharded = Sharded::per_core(quota);
        flood(length, || black_box(&sharded).try_acquire(1).is_ok())
    });
}

struct Outcome {
    calls: u64,
    granted: u64,
    elapsed: Duration,
}

/// Demand is as fast as the limiter answers, so the rate is set again until it is a tenth of that.
fn row(name: &str, length: Duration, run: impl Fn(Quota) -> Outcome) {
    let quota_of = |interval: f64| {
        let quota = Quota::new(1, Duration::from_nanos(interval.max(1.0) as u64));
        quota.expect("a valid rate").with_burst(length.as_micros() as u64 / 100)
    };
    let nanos_a_call = |outcome: &Outcome| outcome.elapsed.as_nanos() as f64 / outcome.calls as f64;
    let quota = (0..3).fold(quota_of(100.0), |quota, _| quota_of(10.0 * nanos_a_call(&run(quota))));
    let outcome = run(quota);
    let refilled = outcome.elapsed.div_duration_f64(quota.period());
    let share = outcome.granted as f64 / (refilled + quota.burst() as f64);
    assert!(outcome.granted < outcome.calls, "{name} was not overloaded");
    let (nanos, demand) = (nanos_a_call(&outcome), outcome.calls as f64 / refilled);
    println!("| {name} | {nanos:.1} | {demand:.1} | {:.1}% |", 100.0 * share);
}

fn flood(length: Duration, admit: impl Fn() -> bool + Sync) -> Outcome {
    const RUN: u64 = 4_096;
    let start = Instant::now();
    let counts = race(cores(), |_| {
        let (mut calls, mut granted) = (0, 0);
        while calls == 0 || start.elapsed() < length {
            granted += (0..RUN).map(|_| u64::from(admit())).sum::<u64>();
            calls += RUN;
        }
        (calls, granted)
    });
    let (calls, granted) = counts.iter().fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    Outcome { calls, granted, elapsed: start.elapsed() }
}
