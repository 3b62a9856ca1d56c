//! Limits in real files. Takes go through one handle and an operator's calls through another, as if
//! from two processes.

use penstock::host::{HostLimiter, HostTable, Options};
use penstock::{Denied, ManualClock, Rule, Timestamp, VenueLimit};
use tempfile::TempDir;

use super::local::{largest_limit, venue_clock};
use crate::subject::*;
use crate::view::View;

struct InFile<T, O = T> {
    taker: T,
    operator: O,
    _folder: TempDir,
}

/// A folder in memory, where making many files is quick.
fn folder() -> TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

fn set_stopped(limit: &HostLimiter, is_stopped: bool) -> Option<()> {
    if is_stopped {
        limit.pause()
    } else {
        limit.resume()
    }
    Some(())
}

pub fn limiter(setup: &Setup) -> impl Limiter + use<> {
    let (folder, options) = (folder(), Options::new().with_max_limit(largest_limit(setup)));
    let open = || HostLimiter::open_with(folder.path().join("limit"), setup.rule(), options);
    let taker = open().unwrap().with_clock(setup.clock());
    InFile { taker, operator: open().unwrap(), _folder: folder }
}

impl Limiter for InFile<HostLimiter<ManualClock>, HostLimiter> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::whole(&self.taker)
    }

    fn set_rule(&self, _: usize, rule: Rule, now: Timestamp) -> Option<()> {
        self.operator.set_rule_at(rule, now).unwrap();
        Some(())
    }

    fn set_stopped(&self, is_stopped: bool) -> Option<()> {
        set_stopped(&self.operator, is_stopped)
    }

    fn give_back(&self, n: u64, granted: Timestamp) -> Option<bool> {
        Some(self.taker.give_back(n, granted))
    }
}

pub fn venue(setup: &Setup) -> impl Limiter + use<> {
    let folder = folder();
    let path = folder.path().join("limit");
    let taker = VenueLimit::open_and_set(&path, setup.rule(), &venue_clock(setup)).unwrap();
    InFile { taker, operator: HostLimiter::attach(&path).unwrap(), _folder: folder }
}

impl Limiter for InFile<VenueLimit<ManualClock>, HostLimiter> {
    fn view(&self, _: u64, _: usize) -> View<'_> {
        View::whole(&self.taker)
    }

    fn set_stopped(&self, is_stopped: bool) -> Option<()> {
        set_stopped(&self.operator, is_stopped)
    }
}

pub fn table(setup: &Setup) -> impl Limiter + use<> {
    let folder = folder();
    let open = || {
        let table = HostTable::open(folder.path().join("table"), &setup.rules, setup.capacity);
        table.unwrap().with_clock(setup.clock())
    };
    let taker = if setup.is_evicting { open().evicting() } else { open() };
    InFile { taker, operator: open(), _folder: folder }
}

impl Limiter for InFile<HostTable<ManualClock>> {
    fn view(&self, key: u64, tier: usize) -> View<'_> {
        View::whole(self.taker.key(&key.to_le_bytes(), tier))
    }

    fn set_rule(&self, tier: usize, rule: Rule, now: Timestamp) -> Option<()> {
        self.operator.set_rule_at(tier, rule, now).unwrap();
        Some(())
    }

    fn ban(&self, key: u64, until: Timestamp, now: Timestamp) -> Option<Result<(), Denied>> {
        Some(self.operator.ban_at(&key.to_le_bytes(), until, now))
    }

    fn unban(&self, key: u64, now: Timestamp) -> Option<()> {
        self.operator.unban_at(&key.to_le_bytes(), now);
        Some(())
    }

    fn pauses_lost(&self) -> Option<u64> {
        Some(self.operator.pauses_lost())
    }
}
