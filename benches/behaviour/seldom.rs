//! One call after a quiet spell, when neither the limiter's code nor its data is in the cache.

use std::hint::black_box;
use std::thread::sleep;
use std::time::{Duration, Instant};

use governor::RateLimiter;
use penstock::{Limit, Quota, TokenBucket};

use crate::common::for_governor;

/// The contenders take turns, so that a drift in the machine's speed hits both alike.
const ROUNDS: u64 = 4;

pub fn report(shrink: u64) {
    println!("\n| one admitted call every | contender | p50, ns | p90, ns | ratio by p50 |");
    println!("| --- | --- | ---: | ---: | ---: |");
    let quota = Quota::per_second(1_000_000);
    let (governor, bucket) = (RateLimiter::direct(for_governor(quota)), TokenBucket::new(quota));
    for (millis, calls) in [(30, 64), (300, 16)] {
        let gap = Duration::from_micros(1_000 * millis / shrink);
        let calls = u64::div_ceil(calls, shrink);
        let (mut peers, mut ours) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            peers.extend((0..calls).map(|_| after(gap, || black_box(&governor).check().is_ok())));
            ours.extend((0..calls).map(|_| after(gap, || black_box(&bucket).try_acquire(1).is_ok())));
        }
        let [peers, ours] = [peers, ours].map(median_and_p90);
        for (name, [p50, p90]) in [("governor", peers), ("TokenBucket", ours)] {
            let ratio = peers[0] as f64 / p50 as f64;
            println!("| {millis} ms | {name} | {p50} | {p90} | {ratio:.2}× |");
        }
    }
}

/// Sleeps for `gap`, and tells how many nanoseconds `admit` takes after that.
///
/// The timer is the OS clock, because penstock's own would do the work that is to be timed.
#[inline(never)]
fn after(gap: Duration, admit: impl Fn() -> bool) -> u64 {
    sleep(gap);
    // The timer's own code is cold too. This call loads it, so that the figure leaves that out.
    black_box(Instant::now().elapsed());
    let start = Instant::now();
    let admitted = black_box(admit());
    let elapsed = start.elapsed();
    assert!(admitted, "left the admit path");
    elapsed.as_nanos() as u64
}

fn median_and_p90(mut samples: Vec<u64>) -> [u64; 2] {
    samples.sort_unstable();
    [50, 90].map(|percent| samples[(samples.len() - 1) * percent / 100])
}
