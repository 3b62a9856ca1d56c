//! Changing a table's tiers: by an operator, or by a program that declares them.

use std::format;
use std::vec::Vec;

use super::error::{Error, ErrorKind};
use super::file::SharedFile;
use super::header::mismatch;
use super::layout::{Algorithm, to_words};
use super::table_layout::TableLayout;
use crate::config_error::ConfigError;
use crate::limit::Moment;
use crate::limiter::Tiered;
use crate::limiter::keyed::{Tier, check_tiers};
use crate::rule::{Rule, RuleKind};
use crate::time::Clock;

/// The rules of `tiers`, if a new table can have them.
pub(super) fn checked_rules(tiers: &[impl Into<Rule> + Copy]) -> Result<Vec<Rule>, Error> {
    check_tiers(tiers.len())?;
    let checked = |rule| check_change(&Tier::vacant(), rule).map(|()| rule);
    tiers.iter().map(|&tier| checked(tier.into())).collect()
}

/// Whether `tier` can be given `rule`.
fn check_change(tier: &Tier, rule: Rule) -> Result<(), Error> {
    let invalid = |message| Err(Error::new(ErrorKind::InvalidInput, message));
    let wanted = Algorithm::of(rule);
    if wanted == Algorithm::Sliding {
        return invalid(
            "a tier is a token bucket, or a fixed or aligned window, and not a sliding window"
                .into(),
        );
    }
    if let Some(found) = tier.rule() {
        let ([_, old_period, old_edge], [_, period, edge]) = (to_words(found), to_words(rule));
        if Algorithm::of(found) != wanted {
            return Err(mismatch(Algorithm::of(found).name(), wanted.name()));
        }
        // A key's slot holds the number of its window, which would mean another under other edges.
        if wanted != Algorithm::Bucket && (old_period, old_edge % period) != (period, edge % period)
        {
            let windows = |period, edge| {
                let [period, edge] = [period, edge % period].map(core::time::Duration::from_nanos);
                if edge.is_zero() {
                    format!("{period:?}")
                } else {
                    format!("{period:?} at {edge:?}")
                }
            };
            let (found, wanted) = (windows(old_period, old_edge), windows(period, edge));
            return invalid(format!(
                "the tier has windows of {found}, not {wanted}, and only their limit can change: \
                 add a tier, or make a new file"
            ));
        }
    } else if !tier.is_vacant() {
        return Err(Error::damaged("the tier has no valid rule"));
    }
    Ok(tier.check_fit(rule)?)
}

/// A table's file, with the table on it.
pub(super) struct Tiers<'a, C> {
    pub(super) file: &'a SharedFile,
    pub(super) table: &'a Tiered<[u8], C, ()>,
}

impl<C: Clock> Tiers<'_, C> {
    pub(super) fn set_rule(
        &self,
        index: usize,
        rule: Rule,
        now: impl FnOnce() -> Moment,
    ) -> Result<(), Error> {
        self.file.as_only_setter(|| {
            let last = self.table.tiers_in_use().len().saturating_sub(1);
            ConfigError::check_count("tier", index as u64, 0, last as u64)?;
            check_change(&self.table.all_tiers()[index], rule)?;
            self.apply(index, rule, now());
            Ok(())
        })
    }

    /// Acts on what a program has opened the file with. If any of it cannot be applied, none is.
    pub(super) fn declare(&self, rules: &[Rule], capacity: usize) -> Result<(), Error> {
        let (tiers, room) = (self.table.all_tiers(), self.table.capacity());
        let too_small = |what: &str, asked: usize, room: usize| {
            let message = format!(
                "{what} is {asked}, but the file was made with room for {room}: make a new one"
            );
            Err(Error::new(ErrorKind::InvalidInput, message).at(self.file.path()))
        };
        if capacity > room {
            return too_small("capacity", capacity, room);
        }
        if rules.len() > tiers.len() {
            return too_small("the number of tiers", rules.len(), tiers.len());
        }
        let declarations = TableLayout::read(self.file)?.declarations(self.file);
        if declarations.iter().zip(rules).all(|(declaration, &rule)| declaration.is(rule)) {
            return Ok(());
        }
        self.file.as_only_setter(|| {
            let plan = |(index, &rule): (usize, &Rule)| {
                let outcome =
                    tiers[index].rule().map_or(rule, |it| declarations[index].outcome(rule, it));
                let checked =
                    check_change(&tiers[index], rule).and(self.check_time(&tiers[index], outcome));
                checked.map(|()| outcome).map_err(|error| error.about(format_args!("tier {index}")))
            };
            let outcomes: Vec<_> = rules.iter().enumerate().map(plan).collect::<Result<_, _>>()?;
            // In order, so that the tiers in use have no gap wherever this is killed.
            for (index, outcome) in outcomes.into_iter().enumerate() {
                let apply = || self.apply(index, outcome, Moment::of(self.file.clock()));
                declarations[index].record(rules[index], apply);
            }
            Ok(())
        })
    }

    /// A bucket's quota changes at a time, which an opener can take only from the file's clock.
    fn check_time(&self, tier: &Tier, rule: Rule) -> Result<(), Error> {
        match (tier.rule().map(|found| found.kind()), rule.kind()) {
            (Some(RuleKind::TokenBucket(found)), RuleKind::TokenBucket(wanted))
                if found != wanted && self.file.annex().has_foreign_times() =>
            {
                let message = format!(
                    "its quota is {found:?}, not {wanted:?}, and the table runs on a clock of its \
                     users' own: attach it, give it that clock and set the quota"
                );
                Err(Error::new(ErrorKind::InvalidInput, message))
            }
            _ => Ok(()),
        }
    }

    /// For one setter at a time, after [`check_change`].
    fn apply(&self, index: usize, rule: Rule, now: Moment) {
        let tier = &self.table.all_tiers()[index];
        match rule.kind() {
            // It fails only for a tier that does not exist.
            RuleKind::TokenBucket(quota) if !tier.is_vacant() => {
                _ = self.table.set_quota_from(index, quota, now)
            }
            _ => tier.install(rule),
        }
    }
}
