//! The share of the rate that blocked threads get together, and the longest that one of them waits.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use penstock::{Adjustable, Gate, Limit, Quota, TokenBucket};

const THREADS: [usize; 4] = [1, 16, 256, 1_000];

type Make = fn(Quota) -> Box<dyn Limit + Sync>;

pub fn report(shrink: u64) {
    let span = Duration::from_millis(1_500 / shrink);
    println!("\n| share of the rate, longest wait | 1 thread | 16 | 256 | 1,000 |");
    println!("| --- | ---: | ---: | ---: | ---: |");
    let limits: [(&str, Make); 3] = [
        ("TokenBucket", |quota| Box::new(TokenBucket::new(quota))),
        ("Adjustable", |quota| Box::new(Adjustable::new(quota))),
        ("a group", |quota| Box::new((Gate::new(), TokenBucket::new(quota)))),
    ];
    for (rate, burst) in [(2_000, 1), (10_000, 64)] {
        for (name, make) in limits.into_iter().filter(|(name, _)| crate::is_wanted(name)) {
            let cells = THREADS.map(|threads| {
                let limit = make(Quota::per_second(rate).with_burst(burst));
                let (per_second, longest) = crowd(&*limit, threads, span);
                format!("{:.1}%, {longest:.0?}", 100.0 * per_second / rate as f64)
            });
            println!("| {name}, {rate}/s burst {burst} | {} |", cells.join(" | "));
        }
    }
}

/// Each thread waits for one permit again and again. It tells the grants a second and the longest wait.
fn crowd(limit: &(dyn Limit + Sync), threads: usize, span: Duration) -> (f64, Duration) {
    let (grants, longest, is_over) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    let (verdict, nanos) = crate::timed(|| limit.acquire_blocking(1));
                    verdict.expect("one permit fits");
                    grants.fetch_add(1, Relaxed);
                    longest.fetch_max(nanos, Relaxed);
                }
            });
        }
        // The burst is spent before the count starts.
        thread::sleep(span / 10);
        let (start, before) = (Instant::now(), grants.load(Relaxed));
        thread::sleep(span);
        let per_second = (grants.load(Relaxed) - before) as f64 / start.elapsed().as_secs_f64();
        is_over.store(true, Relaxed);
        (per_second, Duration::from_nanos(longest.load(Relaxed)))
    })
}
