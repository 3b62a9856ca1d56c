//! How long after its permit is due a blocked thread wakes.

use std::time::Duration;

use penstock::{Clock, Limit, PreciseClock, Quota, SystemClock, TokenBucket};

use crate::percentiles;

pub fn report(shrink: u64) {
    println!("\n| lateness of a 1 ms wait, µs | p50 | p99 | p99.9 |");
    println!("| --- | ---: | ---: | ---: |");
    row("SystemClock", SystemClock, 3_000 / shrink);
    row("PreciseClock", PreciseClock, 3_000 / shrink);
}

fn row(name: &str, clock: impl Clock + Copy, waits: u64) {
    let lateness = |_| {
        let start = clock.now();
        let bucket =
            TokenBucket::new(Quota::per_second(1_000)).with_clock(clock).starting_empty_at(start);
        bucket.acquire_blocking(1).expect("one permit fits");
        let due = start + Duration::from_millis(1);
        clock.now().as_nanos().checked_sub(due.as_nanos()).expect("a wait never ends early")
    };
    let [p50, p99, p999] =
        percentiles((0..waits).map(lateness).collect()).map(|ns| ns as f64 / 1e3);
    println!("| {name} | {p50:.2} | {p99:.2} | {p999:.2} |");
}
