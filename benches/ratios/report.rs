//! The table of ratios, and its chart.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::harness::{Timing, thread_counts};

pub fn print_table(timings: &[Timing]) {
    let columns: String =
        thread_counts().map(|n| format!(" ns, {n} thread(s) | ratio |")).collect();
    println!("\n| work | contender |{columns}");
    println!("| --- | --- |{}", " ---: | ---: |".repeat(thread_counts().count()));
    for (at, row) in timings.iter().enumerate() {
        let in_row = |other: &&Timing| other.work == row.work && other.name == row.name;
        if timings[..at].iter().any(|earlier| in_row(&earlier)) {
            continue;
        }
        let cell = |threads| match timings.iter().filter(in_row).find(|t| t.threads == threads) {
            Some(timing) => format!(" {:.2} | {:.2}× |", timing.nanos, timing.ratio),
            None => " | |".to_owned(),
        };
        println!(
            "| {} | {} |{}",
            row.work,
            row.name,
            thread_counts().map(cell).collect::<String>()
        );
    }
}

/// Bars for the admit path, in a panel for one thread and one for the most.
pub fn draw_chart(timings: &[Timing], path: &Path) -> Result<(), Box<dyn Error>> {
    const LEFT: i32 = 200;
    const PANEL: i32 = 330;
    const ROW: i32 = 24;
    let admitting = || timings.iter().filter(|timing| timing.work == "admit");
    let rows = admitting().filter(|timing| timing.threads == 1).count() as i32;
    let size = ((LEFT + 2 * PANEL) as u32, (ROW * (rows + 2)) as u32);
    let canvas = SVGBackend::new(path, size).into_drawing_area();
    canvas.fill(&WHITE)?;
    let text = |side| TextStyle::from(("sans-serif", 16)).pos(Pos::new(side, VPos::Center));

    for (panel, threads) in [1, thread_counts().last().unwrap_or(1)].into_iter().enumerate() {
        let left = LEFT + PANEL * panel as i32;
        let title = format!("{threads} thread(s): ns a call, shorter is better");
        canvas.draw(&Text::new(title, (left, ROW * 3 / 4), text(HPos::Left)))?;
        let bars = || admitting().filter(|timing| timing.threads == threads);
        let slowest = bars().map(|timing| timing.nanos).fold(0.0, f64::max);
        for (row, timing) in bars().enumerate() {
            let middle = ROW * (row as i32 + 2);
            let right = left + 1 + (timing.nanos / slowest * f64::from(PANEL - 70)) as i32;
            // penstock's contenders are named after their types.
            let ours = timing.name.starts_with(char::is_uppercase);
            let colour = if ours { RGBColor(31, 111, 178) } else { RGBColor(170, 170, 170) };
            canvas.draw(&Rectangle::new(
                [(left, middle - 8), (right, middle + 8)],
                colour.filled(),
            ))?;
            canvas.draw(&Text::new(
                format!("{:.1}", timing.nanos),
                (right + 6, middle),
                text(HPos::Left),
            ))?;
            if panel == 0 {
                canvas.draw(&Text::new(timing.name, (LEFT - 10, middle), text(HPos::Right)))?;
            }
        }
    }
    Ok(canvas.present()?)
}
