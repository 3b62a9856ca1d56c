use std::fmt;
use std::path::Path;

use siphasher::sip::SipHasher13;

use super::clock::HostClock;
use super::error::Error;
use super::file::{Blank, SharedFile};
use super::options::Options;
use super::table_layout::{AnyTable, TableLayout};
use super::tiers::{Tiers, checked_rules};
use crate::denied::Denied;
use crate::limit::{Control, Feedback, Moment};
use crate::limiter::keyed::{KeyHash, KeyHome, KeyRule, decide_in_runs, take_from, tiered_calls};
use crate::limiter::{Front, Tiered, twins};
use crate::rule::{Quota, Rule, RuleKind};
use crate::time::{Clock, Timestamp};

/// A [`Tiered`] table for all processes that open its file. It outlives them.
///
/// Its calls are those of `Tiered`, on keys of bytes, and what that says of them holds here. A tier can
/// also be a fixed or aligned window, which counts as [`KeyedWindow`](crate::KeyedWindow) does. A process
/// that is killed or stopped in one holds up no take, and ties up no slot. If it was placing a ban,
/// that may not hold: place it again. The file takes 116 bytes for
/// each key of capacity, and holds no key: only a fingerprint under the file's own random hash key.
///
/// ```
/// use penstock::Quota;
/// use penstock::host::HostTable;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("accounts.limit");
/// let tiers = [Quota::per_hour(10), Quota::per_hour(50)];
/// let accounts = HostTable::open(&path, &tiers, 10_000)?;
/// assert!(accounts.try_acquire(b"ada", 0, 10).is_ok());
///
/// // Another process, or this one after a restart.
/// let accounts = HostTable::open(&path, &tiers, 10_000)?;
/// assert!(accounts.try_acquire(b"ada", 0, 1).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Take the times that you pass it from its own [`now`](HostTable::now).
pub struct HostTable<C = HostClock> {
    file: SharedFile,
    /// Its words are those of the file, and its own hasher goes unused.
    table: Tiered<[u8], C, ()>,
    /// Unlike the hash of a table on the heap, this one is the same in every language and release.
    hasher: SipHasher13,
}

impl HostTable {
    /// Joins the table at `path`, or first makes it, in a file that is private to its owner.
    ///
    /// Each tier is a [`Quota`], or a [`Rule`] for a token bucket or a fixed or aligned window.
    ///
    /// In a file that exists, each tier is declared as by [`HostLimiter::open`](super::HostLimiter::open):
    /// a changed rule is put in force, and an operator's change survives a restart. New tiers are added.
    /// Tiers beyond those given stay, as does a larger capacity, since other processes may use them.
    ///
    /// ```
    /// use penstock::host::HostTable;
    /// use penstock::{Rule, Window};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("logins.limit");
    /// let logins = HostTable::open(&path, &[Rule::fixed_window(Window::per_minute(5))], 10_000)?;
    /// assert!(logins.try_acquire(b"ada", 0, 5).is_ok());
    /// assert!(logins.try_acquire(b"ada", 0, 1).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`attach`](HostTable::attach) and [`set_rule`](HostTable::set_rule); if the file cannot be
    /// made, as on a full disk; if there are no tiers or more than 64, or `capacity` is zero or above
    /// 268,435,456; and if the file has too little room, which cannot grow.
    pub fn open(
        path: impl AsRef<Path>,
        tiers: &[impl Into<Rule> + Copy],
        capacity: usize,
    ) -> Result<Self, Error> {
        Self::open_with(path, tiers, capacity, Options::new())
    }

    /// [`open`](HostTable::open), with the mode in `options` for a file that has to be made.
    ///
    /// # Errors
    /// As for `open`, and if the mode is out of range.
    pub fn open_with(
        path: impl AsRef<Path>,
        tiers: &[impl Into<Rule> + Copy],
        capacity: usize,
        options: Options,
    ) -> Result<Self, Error> {
        let (rules, layout) = (checked_rules(tiers)?, TableLayout::new(capacity)?);
        let fill = |body: &mut Blank| layout.fill(body, &rules);
        let file = SharedFile::open(path.as_ref(), options, layout.shape(), fill, &AnyTable);
        let table = Self::on(file?)?;
        table.tiers().declare(&rules, capacity)?;
        Ok(table)
    }

    /// Joins the table at `path`, whatever its tiers. It never makes a file.
    ///
    /// # Errors
    /// If the file cannot be opened for writing, or is foreign, cut short, damaged, newer or a single
    /// limit; and on a system other than Linux.
    pub fn attach(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::on(SharedFile::attach(path.as_ref(), &AnyTable)?)
    }

    /// A table of this process alone, as for [`HostLimiter::in_process`](super::HostLimiter::in_process).
    ///
    /// # Errors
    /// If a size is out of range, or there is no memory.
    pub fn in_process(tiers: &[impl Into<Rule> + Copy], capacity: usize) -> Result<Self, Error> {
        let (rules, layout) = (checked_rules(tiers)?, TableLayout::new(capacity)?);
        Self::on(SharedFile::private(layout.shape(), |body| layout.fill(body, &rules))?)
    }

    /// A copy of the table at `path` to look at, as for [`HostLimiter::copy_of`](super::HostLimiter::copy_of).
    ///
    /// # Errors
    /// As for [`attach`](HostTable::attach), but the file is opened for reading.
    pub fn copy_of(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::on(SharedFile::copy_of(path.as_ref(), &AnyTable)?)
    }

    fn on(file: SharedFile) -> Result<Self, Error> {
        let ([first, second], clock) = (file.hash_key(), file.clock().clone());
        let hasher = SipHasher13::new_with_keys(first, second);
        let layout = TableLayout::read(&file)?;
        let table = Tiered::of(layout.keys(&file), layout.tiers(&file), (), clock);
        Ok(Self { file, table, hasher })
    }

    /// Reads `clock` instead of the file's. See [`HostLimiter::with_clock`](super::HostLimiter::with_clock).
    pub fn with_clock<C: Clock>(self, clock: C) -> HostTable<C> {
        self.file.annex().note_clock(&clock, self.file.clock());
        HostTable { file: self.file, table: self.table.with_clock(clock), hasher: self.hasher }
    }

    /// The file's clock, for other limits that are given the same timestamps.
    pub fn clock(&self) -> HostClock {
        self.file.clock().clone()
    }
}

impl<C> HostTable<C> {
    /// See [`Tiered::evicting`]. It holds for the calls through this handle, and
    /// is not stored.
    #[must_use]
    pub fn evicting(self) -> Self {
        Self { table: self.table.evicting(), ..self }
    }

    /// The number of tiers.
    pub fn tier_count(&self) -> usize {
        self.table.tiers_in_use().len()
    }

    /// The quota in force in `tier`, if there is such a tier and it is a token bucket.
    pub fn quota(&self, tier: usize) -> Option<Quota> {
        match self.rule(tier)?.kind() {
            RuleKind::TokenBucket(quota) => Some(quota),
            _ => None,
        }
    }

    /// The rule in force in `tier`, if there is such a tier.
    pub fn rule(&self, tier: usize) -> Option<Rule> {
        self.table.all_tiers().get(tier)?.rule()
    }

    fn tiers(&self) -> Tiers<'_, C> {
        Tiers { file: &self.file, table: &self.table }
    }

    /// The number of keys that the table was sized for.
    pub fn capacity(&self) -> usize {
        self.table.capacity()
    }

    /// See [`Tiered::pauses_lost`]. It counts those of all processes.
    pub fn pauses_lost(&self) -> u64 {
        self.table.pauses_lost()
    }

    /// See [`HostLimiter::flush`](super::HostLimiter::flush).
    ///
    /// # Errors
    /// If the disk fails, or the file has been deleted or replaced.
    pub fn flush(&self) -> Result<(), Error> {
        self.file.flush()
    }

    /// The path that was opened, or `None` for a table [in the process](HostTable::in_process).
    pub fn path(&self) -> Option<&Path> {
        self.file.path()
    }
}

impl<C: Clock> HostTable<C> {
    /// Reads this table's clock.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.table.now()
    }

    tiered_calls!([u8], [], use<C>);

    twins! {
        /// Changes a tier for all keys and processes. See [`Tiered::set_quota`].
        ///
        /// ```
        /// use penstock::host::HostTable;
        /// use penstock::Quota;
        ///
        /// let accounts = HostTable::in_process(&[Quota::per_hour(10)], 100)?;
        /// accounts.set_quota(0, Quota::per_hour(5))?;
        /// assert!(accounts.try_acquire(b"ada", 0, 6).is_err());
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        ///
        /// # Errors
        /// As for [`set_rule`](HostTable::set_rule).
        pub fn set_quota / set_quota_at(&self, tier: usize, quota: Quota; now) -> Result<(), Error> {
            self.tiers().set_rule(tier, quota.into(), now)
        }
    }

    twins! {
        /// [`set_quota`](HostTable::set_quota) for a tier of any algorithm. A window keeps its counts,
        /// and only its limit can change.
        ///
        /// # Errors
        /// If there is no such tier; if `rule` has another algorithm, or a window other edges or a limit
        /// that does not fit a key's slot; if the lock that setters share cannot be had; or if the file
        /// has been deleted or replaced.
        pub fn set_rule / set_rule_at(&self, tier: usize, rule: Rule; now) -> Result<(), Error> {
            self.tiers().set_rule(tier, rule, now)
        }
    }

    twins! {
        /// How many keys hold a slot that cannot be reused yet. It reads the whole table.
        pub fn occupancy / occupancy_at(&self; now) -> usize {
            self.table.occupancy_mixed(now().time())
        }
    }

    #[inline(always)]
    fn moment(&self) -> Moment {
        self.table.moment()
    }

    #[inline(always)]
    fn hash(&self, key: &[u8]) -> KeyHash {
        KeyHash::new(self.hasher.hash(key))
    }

    #[inline(always)]
    fn by_hash(&self, hash: KeyHash, tier: usize) -> Front<'_, KeyHome<'_, impl KeyRule>, C> {
        self.table.by_hash_mixed(hash, tier)
    }
}

impl<C> fmt::Debug for HostTable<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostTable")
            .field("path", &self.path())
            .field("tiers", &self.tier_count())
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}
