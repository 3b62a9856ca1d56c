//! Draws one bursty input through each limiter: `cargo run --example picture docs/limiters.svg`.

use std::error::Error;
use std::time::Duration;

use penstock::{
    FixedWindow, Limit, Quota, SlidingWindow, Timestamp, TokenBucket, WarmUp, Window, queue,
};
use plotters::prelude::*;

const LENGTH_MS: u64 = 8_000;
const BAR_MS: u64 = 100;

/// Two short bursts, then a long spell at three times the limit.
fn arrivals(ms: u64) -> u64 {
    match ms {
        700..1_100 => u64::from(ms.is_multiple_of(5)),
        2_500..2_600 => u64::from(ms.is_multiple_of(4)),
        4_500..7_000 => u64::from(ms.is_multiple_of(16)),
        _ => 0,
    }
}

/// What `passes` lets through in each bar, given each millisecond's arrivals.
fn bars(mut passes: impl FnMut(u64, Timestamp) -> u64) -> Vec<u64> {
    let mut at = |ms| passes(arrivals(ms), Timestamp::ZERO + Duration::from_millis(ms));
    (0..LENGTH_MS / BAR_MS)
        .map(|bar| (bar * BAR_MS..(bar + 1) * BAR_MS).map(&mut at).sum())
        .collect()
}

fn through(limit: impl Limit) -> Vec<u64> {
    bars(|arrived, now| limit.acquire_up_to_at(arrived, now))
}

fn through_queue(limit: impl Limit) -> Vec<u64> {
    let (sender, mut receiver) = queue::bounded(20, limit);
    bars(|arrived, now| {
        // What does not fit comes back, and is dropped.
        (0..arrived).for_each(|_| _ = sender.try_send(()));
        receiver.try_recv_batch_at(now).count() as u64
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: picture OUTPUT.svg")?;
    let quota = Quota::per_second(20);
    let window = Window::new(20, Duration::from_secs(1))?;
    let panels = [
        ("Offered: requests in each 100 ms", bars(|arrived, _| arrived)),
        ("TokenBucket, 20 a second, burst 20", through(TokenBucket::new(quota))),
        ("queue of 20, paced at 20 a second", through_queue(TokenBucket::new(quota.with_burst(1)))),
        (
            "FixedWindow, 20 in each whole second",
            through(FixedWindow::aligned(window, Timestamp::ZERO)),
        ),
        ("SlidingWindow, 20 in any second", through(SlidingWindow::new(window))),
        ("WarmUp, to 20 a second in 1 s", through(WarmUp::new(quota, Duration::from_secs(1)))),
    ];

    let canvas = SVGBackend::new(&path, (760, 720)).into_drawing_area();
    canvas.fill(&WHITE)?;
    for (area, (title, bars)) in canvas.split_evenly((panels.len(), 1)).iter().zip(&panels) {
        let mut chart = ChartBuilder::on(area)
            .caption(format!("{title} ({} in all)", bars.iter().sum::<u64>()), ("sans-serif", 16))
            .margin(6)
            .margin_right(16)
            .x_label_area_size(18)
            .y_label_area_size(28)
            .build_cartesian_2d(0..LENGTH_MS, 0..25_u64)?;
        let seconds = |ms: &u64| format!("{} s", ms / 1_000);
        chart
            .configure_mesh()
            .light_line_style(WHITE)
            .x_labels(9)
            .max_light_lines(1)
            .y_labels(3)
            .x_label_formatter(&seconds)
            .draw()?;
        chart.draw_series((0..).zip(bars).filter(|(_, count)| **count > 0).map(
            |(bar, &count)| {
                let corners = [(bar * BAR_MS + 10, 0), ((bar + 1) * BAR_MS - 10, count)];
                Rectangle::new(corners, RGBColor(31, 111, 178).filled())
            },
        ))?;
    }
    Ok(canvas.present()?)
}
