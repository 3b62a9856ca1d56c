//! Four processes saturate one limit, and each prints what it got.
//!
//! Start a server, then run this with its feature and its address:
//!
//! ```text
//! cargo run --release --example fleet --features redis -- redis://127.0.0.1
//! cargo run --release --example fleet --features postgres -- postgres://user@127.0.0.1/database
//! cargo run --release --example fleet --features zookeeper -- 127.0.0.1:2181
//! ```

#![cfg_attr(
    not(any(feature = "redis-plain", feature = "postgres", feature = "zookeeper")),
    allow(unused, clippy::match_single_binding)
)]

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, process};

use penstock::{Limit, Quota};

const NAME: &str = "fleet-example";
const PROCESSES: u64 = 4;
const QUOTA: Quota = Quota::per_second(50_000).with_burst(10_000);
/// It takes 50 ms to refill, which is several calls to the slowest store.
const BATCH: u64 = 2_500;
const LIFETIME: Duration = Duration::from_secs(1);
const RUN: Duration = Duration::from_secs(3);

fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).unwrap_or_else(|| "redis://127.0.0.1".into());
    match env::var("FLEET_KEY") {
        Ok(key) => work(&*lease(&url, &key)?),
        Err(_) => lead(&url),
    }
}

/// A lease of `key` on whichever store `url` names. From here on the store makes no difference.
fn lease(url: &str, key: &str) -> Result<Box<dyn Limit>, Box<dyn Error>> {
    match url.split_once("://").map_or("zookeeper", |(scheme, _)| scheme) {
        #[cfg(feature = "redis-plain")]
        "redis" | "rediss" | "valkey" | "valkeys" => {
            let limiter = penstock::redis::RedisLimiter::connect(url, NAME, QUOTA)?;
            Ok(Box::new(limiter.lease(key, BATCH, LIFETIME)?))
        }
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => {
            let limiter = penstock::postgres::PostgresLimiter::connect(url, NAME, QUOTA)?;
            Ok(Box::new(limiter.lease(key, BATCH, LIFETIME)?))
        }
        #[cfg(feature = "zookeeper")]
        "zookeeper" | "zk" | "zookeeper+tls" | "zk+tls" => {
            let limiter = penstock::zookeeper::ZooKeeperLimiter::connect(url, NAME, QUOTA)?;
            Ok(Box::new(limiter.lease(key, BATCH, LIFETIME)?))
        }
        store => Err(format!("this build has no {store}: add its name to --features").into()),
    }
}

/// One member of the fleet: takes every permit that it can, and prints the count.
fn work(limit: &dyn Limit) -> Result<(), Box<dyn Error>> {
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
