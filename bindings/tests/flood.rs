//! Rust's part in `test_flood.py`, which tells what it does.

use std::error::Error;

use penstock::host::{HostLimiter, HostTable};
use penstock::{Limit, Rule};

fn flood(limit: impl Limit) -> Result<(), Box<dyn Error>> {
    limit.try_acquire(1)?;
    println!("ready");
    std::io::stdin().read_line(&mut String::new())?;
    println!("{}", (1..).find(|_| limit.try_acquire(1).is_err()).unwrap_or(0_u64));
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [path, rule] => flood(HostLimiter::open(path, rule.parse::<Rule>()?)?),
        [path, quota, key] => flood(
            HostTable::open(path, &[quota.parse::<penstock::Quota>()?], 100)?
                .key(key.as_bytes(), 0),
        ),
        _ => Err("usage: flood FILE RULE [KEY]".into()),
    }
}
