//! The time of single calls while every core calls.

use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::CachePadded;
use governor::RateLimiter;
use penstock::{Limit, Sharded, TokenBucket};

use crate::common::{GENEROUS, cores, for_governor, race};
use crate::{percentiles, timed};

pub fn report(shrink: u64) {
    println!("\n| one admitted call of {} threads, ns | p50 | p99 | p99.9 |", cores());
    println!("| --- | ---: | ---: | ---: |");
    let calls = (5_000_000 / shrink) as usize;
    let governor = CachePadded::new(RateLimiter::direct(for_governor(GENEROUS)));
    let bucket = CachePadded::new(TokenBucket::new(GENEROUS));
    let sharded = Sharded::per_core(GENEROUS);
    row("the timer alone", calls, || true);
    row("governor", calls, || governor.check().is_ok());
    row("TokenBucket", calls, || bucket.try_acquire(1).is_ok());
    row("Sharded", calls, || sharded.try_acquire(1).is_ok());
}

fn row(name: &str, calls: usize, admit: impl Fn() -> bool + Sync) {
    // Written beforehand, so that no page fault lands among the calls.
    let buffers: Vec<_> = (0..cores()).map(|_| std::sync::Mutex::new(vec![1; calls])).collect();
    let done = CachePadded::new(AtomicBool::new(false));
    let times = race(cores(), |thread| {
        let mut times = buffers[thread].lock().unwrap();
        let mut made = 0;
        while made < calls && !done.load(Ordering::Relaxed) {
            let (admitted, nanos) = timed(&admit);
            assert!(admitted, "{name} left the admit path");
            times[made] = nanos;
            made += 1;
        }
        done.store(true, Ordering::Relaxed);
        times[..made].to_vec()
    });
    let [p50, p99, p999] = percentiles(times.concat());
    println!("| {name} | {p50} | {p99} | {p999} |");
}
