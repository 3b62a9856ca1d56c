//! What the benchmarks of the stores share: a race of round trips, a lease, and a fleet of processes.

use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use penstock::{Limit, Quota};

const PROCESSES: u64 = 4;
pub const FLEET_BATCH: u64 = 5_000;
pub const LIFETIME: Duration = Duration::from_secs(1);
/// Holds the batch and the server's address in a member of the fleet.
const MEMBER: &str = "PENSTOCK_BENCH_MEMBER";

/// Makes the given number of calls, and asserts each verdict.
pub type Contender<'a> = (&'a str, Box<dyn FnMut(u32) + 'a>);

/// A burst has a batch for each process.
pub fn fleet_quota(batch: u64) -> Quota {
    Quota::per_second(1_000_000).with_burst(PROCESSES * batch)
}

/// It refills so slowly that the key is always there, and is too deep to run dry.
pub fn roomy() -> Quota {
    Quota::per_second(1_000).with_burst(1_000_000_000)
}

/// Each contender's median time for a call, in nanoseconds. They take turns, to share any noise.
fn race(contenders: &mut [Contender], rounds: usize, calls: u32) -> Vec<f64> {
    let mut times = vec![Vec::new(); contenders.len()];
    for _ in 0..rounds {
        for ((_, call), times) in contenders.iter_mut().zip(&mut times) {
            let start = Instant::now();
            call(calls);
            times.push(start.elapsed());
        }
    }
    times.iter_mut().for_each(|times| times.sort());
    times.iter().map(|times| times[rounds / 2].as_nanos() as f64 / f64::from(calls)).collect()
}

/// Prints rates as ratios to the first contender's.
pub fn compare(title: &str, contenders: &mut [Contender], rounds: usize, calls: u32) -> Vec<f64> {
    let nanos = race(contenders, rounds, calls);
    println!("{title}");
    for ((name, _), each) in contenders.iter().zip(&nanos) {
        println!(
            "  {name:<24} {:>7.1} µs  {:.2}× the rate of the first",
            each / 1e3,
            nanos[0] / each
        );
    }
    nanos
}

pub fn repeated<'a>(name: &'a str, mut call: impl FnMut() + 'a) -> Contender<'a> {
    (name, Box::new(move |calls| (0..calls).for_each(|_| call())))
}

/// `direct` is the time of a direct grant.
pub fn leased(limit: &impl Limit, direct: f64, rounds: usize, calls: u32) {
    let mut refusals = 0u64;
    let grant = repeated("leased", || {
        while black_box(limit).try_acquire(1).is_err() {
            refusals += 1;
        }
    });
    let nanos = race(&mut [grant], rounds, calls)[0];
    println!("leased\n  {nanos:.1} ns a grant, {:.0}× faster than a direct call", direct / nanos);
    println!("  {refusals} refusals, whose time is counted against the grants");
}

/// The server's address and the batch, if this process is a member of the fleet.
pub fn membership() -> Option<(String, u64)> {
    let orders = env::var(MEMBER).ok()?;
    let (batch, address) = orders.split_once(' ').unwrap();
    Some((address.into(), batch.parse().unwrap()))
}

/// Runs this program again as each member, which must call [`fleet_member`].
pub fn fleet(address: &str, batch: u64) {
    let mut member = Command::new(env::current_exe().unwrap());
    member
        .args(env::args().skip(1))
        .env(MEMBER, format!("{batch} {address}"))
        .stdout(Stdio::piped());
    let members: Vec<_> = (0..PROCESSES).map(|_| member.spawn().unwrap()).collect();

    let (mut takes, mut shares) = (Vec::new(), Vec::new());
    for member in members {
        let output = member.wait_with_output().unwrap();
        assert!(output.status.success());
        let own: Vec<Take> = String::from_utf8(output.stdout).unwrap().lines().map(parse).collect();
        shares.push(own.iter().map(|take| take.permits).sum::<f64>());
        takes.extend(own);
    }
    takes.sort_by(|a, b| a.from.total_cmp(&b.from));

    let (rate, burst) = (fleet_quota(batch).permits() as f64, fleet_quota(batch).burst() as f64);
    let in_hand = ((2 * PROCESSES * batch) as f64).min(rate * LIFETIME.as_secs_f64());
    let mut excess = 0.0f64;
    for (first, start) in takes.iter().enumerate() {
        let (mut granted, mut end) = (0.0, start.to);
        for take in &takes[first..] {
            (granted, end) = (granted + take.permits, end.max(take.to));
            excess = excess.max(granted - rate * (end - start.from));
        }
    }
    assert!(excess <= burst + in_hand, "{excess} permits above the rate breaks the bound");

    let seconds = takes.iter().map(|take| take.to).fold(0.0, f64::max) - takes[0].from;
    let share = (shares.iter().sum::<f64>() - burst) / (rate * seconds);
    println!("{PROCESSES} saturating processes, {rate} a second for {seconds:.1} s, batch {batch}");
    println!("  {:.1}% of the rate, not counting the burst; each got {shares:?}", share * 100.0);
    println!("  worst span: {excess:.0} above the rate, where the bound is {}", burst + in_hand);
}

/// A run of grants, between two times in Unix seconds.
struct Take {
    from: f64,
    to: f64,
    permits: f64,
}

fn parse(line: &str) -> Take {
    let numbers: Vec<f64> = line.split(' ').map(|word| word.parse().unwrap()).collect();
    Take { from: numbers[0], to: numbers[1], permits: numbers[2] }
}

pub fn fleet_member(limit: &impl Limit, run: Duration) {
    let unix = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let (start, mut lines) = (Instant::now(), Vec::new());
    while start.elapsed() < run {
        let from = unix();
        match (0..FLEET_BATCH).take_while(|_| limit.try_acquire(1).is_ok()).count() {
            0 => thread::sleep(Duration::from_micros(200)),
            permits => lines.push(format!("{from} {} {permits}\n", unix())),
        }
    }
    print!("{}", lines.concat());
}
