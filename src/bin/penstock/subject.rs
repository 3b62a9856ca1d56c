//! What a command acts on: a single limit, a table, or one key of a table.

use std::path::Path;

use penstock::host::{ErrorKind, HostLimiter, HostTable};
use penstock::{Control, Feedback, Quota, Rule, RuleKind};

use crate::args::Target;
use crate::report::{LimitReport, Report, TableReport};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The calls that a single limit and a table's key have in common.
pub trait AnyLimit: Control + Feedback {}

impl<L: Control + Feedback> AnyLimit for L {}

pub enum Subject {
    Limiter(HostLimiter),
    Table(HostTable),
    Key(HostTable, Vec<u8>, usize),
}

impl Subject {
    pub fn whole(file: &Path) -> Outcome<Self> {
        match HostLimiter::attach(file) {
            Err(error) if error.kind() == ErrorKind::Mismatch => {
                Ok(Self::Table(HostTable::attach(file)?))
            }
            limiter => Ok(Self::Limiter(limiter?)),
        }
    }

    pub fn of(Target { file, key, tier }: Target) -> Outcome<Self> {
        let Some(key) = key else { return Self::whole(&file) };
        let (table, tier) = (HostTable::attach(&file)?, tier.unwrap_or(0));
        quota_of(&table, tier)?;
        Ok(Self::Key(table, key.into_encoded_bytes(), tier))
    }

    pub fn limit(&self) -> Outcome<Box<dyn AnyLimit + '_>> {
        match self {
            Self::Limiter(limiter) => Ok(Box::new(limiter)),
            Self::Table(_) => Err("the file is a table: name a key with --key".into()),
            Self::Key(table, key, tier) => Ok(Box::new(table.key(key, *tier))),
        }
    }

    pub fn report(&self) -> Outcome<Box<dyn Report>> {
        let rule = match self {
            Self::Limiter(limiter) => limiter.rule(),
            Self::Table(table) => return Ok(Box::new(TableReport::new(table))),
            Self::Key(table, _, tier) => quota_of(table, *tier)?.into(),
        };
        Ok(Box::new(LimitReport::new(rule, &*self.limit()?)))
    }

    pub fn flush(&self) -> Outcome {
        match self {
            Self::Limiter(limiter) => Ok(limiter.flush()?),
            Self::Table(table) | Self::Key(table, ..) => Ok(table.flush()?),
        }
    }
}

fn quota_of(table: &HostTable, tier: usize) -> Outcome<Quota> {
    let last = table.tier_count() - 1;
    Ok(table.quota(tier).ok_or(format!("tier is {tier}, but must be from 0 to {last}"))?)
}

pub fn tier_quota(rule: Rule) -> Outcome<Quota> {
    match rule.kind() {
        RuleKind::TokenBucket(quota) => Ok(quota),
        _ => Err(format!("a table's tiers are token buckets, and {rule} is a window").into()),
    }
}
