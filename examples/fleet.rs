//! Four processes saturate one limit, and each prints what it got.
//!
//! Start a Redis server, then: `cargo run --release --example fleet --features redis -- [URL]`

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, process};

use penstock::redis::RedisLimiter;
use penstock::{Limit, Quota};

const PROCESSES: u64 = 4;
const QUOTA: Quota = Quota::per_second(50_000).with_burst(1_000);
const BATCH: u64 = 250;
const LIFETIME: Duration = Duration::from_secs(1);
const RUN: Duration = Duration::from_secs(3);

fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).unwrap_or_else(|| "redis://127.0.0.1".into());
    let limiter = RedisLimiter::connect(&url, "fleet-example", QUOTA)?;
    match env::var("FLEET_KEY") {
        Ok(key) => work(&limiter, &key),
        Err(_) => lead(&url),
    }
}

/// One member of the fleet: takes every permit that it can, and prints the count.
fn work(limiter: &RedisLimiter, key: &str) -> Result<(), Box<dyn Error>> {
    let limit = limiter.lease(key, BATCH, LIFETIME)?;
    let (start, mut granted) = (Instant::now(), 0u64);
    while start.elapsed() < RUN {
        limit.acquire_blocking_timeout(1, RUN)?;
        granted += 1;
    }
    println!("{granted}");
    Ok(())
}

/// Starts the members, and adds up their counts.
fn lead(url: &str) -> Result<(), Box<dyn Error>> {
    let mut member = Command::new(env::current_exe()?);
    member.arg(url).env("FLEET_KEY", process::id().to_string()).stdout(Stdio::piped());
    let start = Instant::now();
    let members = (0..PROCESSES).map(|_| member.spawn()).collect::<Result<Vec<_>, _>>()?;

    let mut total = 0;
    for member in members {
        let (id, output) = (member.id(), member.wait_with_output()?);
        if !output.status.success() {
            return Err(format!("process {id} failed").into());
        }
        let granted: u64 = String::from_utf8(output.stdout)?.trim().parse()?;
        println!("process {id}: {granted} permits");
        total += granted;
    }
    let seconds = start.elapsed().as_secs_f64();
    let allowed = QUOTA.burst() + (QUOTA.permits() as f64 * seconds) as u64;
    println!("together: {total} permits in {seconds:.2} s, of the {allowed} that the quota allows");
    Ok(())
}
