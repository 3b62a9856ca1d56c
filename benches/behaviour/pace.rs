//! The share of its rate that a waiter reaches on the real clock, at a burst of one.

use std::time::{Duration, Instant};

use penstock::{Limit, Quota, TokenBucket, WarmUp, queue};

const RATES: [u64; 4] = [100, 1_000, 10_000, 100_000];
const CATCH_UP: Duration = Duration::from_millis(20);
const WARM_UP: Duration = Duration::from_millis(100);

/// Waits for one permit after another, for as long as the meter asks for more.
/// It catches up by the time given, or else as it does by default.
type Waiter<L> = fn(L, Option<Duration>, &mut Meter);

macro_rules! catching_up {
    ($waiter:expr, $catch_up:expr) => {{
        let waiter = $waiter;
        if let Some(max) = $catch_up { waiter.with_catch_up(max) } else { waiter }
    }};
}

/// Counts the grants of a span that starts once a `WarmUp` is warm.
struct Meter {
    skip_until: Instant,
    span: Duration,
    first: Option<Instant>,
    grants: u64,
    per_second: f64,
}

impl Meter {
    /// Counts a grant, and tells whether to wait for another.
    fn wants_more(&mut self) -> bool {
        let now = Instant::now();
        if now < self.skip_until {
            return true;
        }
        let elapsed = now - *self.first.get_or_insert(now);
        self.per_second = self.grants as f64 / elapsed.as_secs_f64();
        self.grants += 1;
        elapsed < self.span
    }
}

pub fn report(shrink: u64) {
    let span = Duration::from_millis(500 / shrink);
    println!("\n| % of the rate, at burst 1 | 100/s | 1,000/s | 10,000/s | 100,000/s |");
    println!("| --- | ---: | ---: | ---: | ---: |");
    let row = |name: &str, run: &dyn Fn(Quota, &mut Meter), skip: Duration| {
        let shares = RATES.map(|rate| {
            let skip_until = Instant::now() + skip / shrink as u32;
            let mut meter = Meter { skip_until, span, first: None, grants: 0, per_second: 0.0 };
            run(Quota::per_second(rate).with_burst(1), &mut meter);
            format!("{:.1}", 100.0 * meter.per_second / rate as f64)
        });
        println!("| {name} | {} |", shares.join(" | "));
    };
    for (name, wait) in waiters().into_iter().take(2) {
        row(name, &|quota, meter| wait(TokenBucket::new(quota), None, meter), CATCH_UP);
    }
    for (name, wait) in waiters() {
        let run = |quota, meter: &mut _| wait(TokenBucket::new(quota), Some(CATCH_UP), meter);
        row(&format!("{name}, catching up by 20 ms"), &run, CATCH_UP);
    }
    for (name, wait) in waiters().into_iter().take(2) {
        let run = |quota, meter: &mut _| wait(WarmUp::new(quota, WARM_UP), None, meter);
        row(&format!("{name}, on a WarmUp"), &run, 3 * WARM_UP / 2);
    }
}

fn waiters<L: Limit>() -> Vec<(&'static str, Waiter<L>)> {
    vec![
        ("recv", recv),
        #[cfg(feature = "tokio")]
        ("Fair", tasks::fair),
        #[cfg(feature = "tokio")]
        ("recv_async", tasks::recv),
        #[cfg(feature = "tokio")]
        ("PacedStream", tasks::stream),
        #[cfg(feature = "tokio")]
        ("PacedSink", tasks::sink),
    ]
}

fn recv(limit: impl Limit, catch_up: Option<Duration>, meter: &mut Meter) {
    let (sender, receiver) = queue::bounded(1, limit);
    let mut receiver = catching_up!(receiver, catch_up);
    while meter.wants_more() {
        sender.try_send(()).expect("the queue is empty");
        receiver.recv().expect("one permit fits");
    }
}

#[cfg(feature = "tokio")]
mod tasks {
    use futures_util::{SinkExt, StreamExt};
    use penstock::{Fair, PacedSink, PacedStream};

    use super::{Duration, Limit, Meter, queue};

    fn repeat(meter: &mut Meter, mut wait: impl AsyncFnMut()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        runtime.expect("a runtime starts").block_on(async {
            while meter.wants_more() {
                wait().await;
            }
        });
    }

    pub fn fair(limit: impl Limit, catch_up: Option<Duration>, meter: &mut Meter) {
        let fair = catching_up!(Fair::new(limit, 1), catch_up);
        repeat(meter, async || fair.acquire(1).await.expect("one permit fits"));
    }

    pub fn recv(limit: impl Limit, catch_up: Option<Duration>, meter: &mut Meter) {
        let (sender, receiver) = queue::bounded(1, limit);
        let mut receiver = catching_up!(receiver, catch_up);
        repeat(meter, async || {
            sender.try_send(()).expect("the queue is empty");
            receiver.recv_async().await.expect("one permit fits");
        });
    }

    pub fn stream(limit: impl Limit, catch_up: Option<Duration>, meter: &mut Meter) {
        let mut paced =
            catching_up!(PacedStream::new(futures_util::stream::repeat(()), limit), catch_up);
        repeat(meter, async || assert_eq!(paced.next().await, Some(Ok(()))));
    }

    pub fn sink(limit: impl Limit, catch_up: Option<Duration>, meter: &mut Meter) {
        let mut paced = catching_up!(PacedSink::new(futures_util::sink::drain(), limit), catch_up);
        repeat(meter, async || paced.send(()).await.expect("one permit fits"));
    }
}
