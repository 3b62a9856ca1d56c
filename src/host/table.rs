use std::fmt;
use std::path::Path;

use siphasher::sip::SipHasher13;

use super::clock::HostClock;
use super::error::Error;
use super::file::{Blank, SharedFile};
use super::options::Options;
use super::table_layout::{AnyTable, TableLayout};
use crate::denied::Denied;
use crate::limit::{Control, Feedback, Moment};
use crate::limiter::keyed::{KeyHash, KeyHome, KeyRule, decide_in_runs, take_from, tiered_calls};
use crate::limiter::{Front, Tiered, twins};
use crate::rule::Quota;
use crate::time::{Clock, Timestamp};

/// A [`Tiered`] table for all processes that open its file. It outlives them.
///
/// Its calls are those of `Tiered`, on keys of bytes, and what that says of them holds here. A process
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
    /// The tiers and the capacity of a file that exists win over these, so that a restart does not undo
    /// an operator's change.
    ///
    /// # Errors
    /// As for [`attach`](HostTable::attach); if the file cannot be made, as on a full disk; and if there
    /// are no tiers or more than 64, or `capacity` is zero or above 268,435,456.
    pub fn open(path: impl AsRef<Path>, tiers: &[Quota], capacity: usize) -> Result<Self, Error> {
        Self::open_with(path, tiers, capacity, Options::new())
    }

    /// [`open`](HostTable::open), with the mode in `options` for a file that has to be made.
    ///
    /// # Errors
    /// As for `open`, and if the mode is out of range.
    pub fn open_with(
        path: impl AsRef<Path>,
        tiers: &[Quota],
        capacity: usize,
        options: Options,
    ) -> Result<Self, Error> {
        let layout = TableLayout::new(tiers.len(), capacity)?;
        let fill = |body: &mut Blank| TableLayout::fill(body, tiers);
        let file = SharedFile::open(path.as_ref(), options, layout.shape(), fill, &AnyTable);
        file.and_then(Self::on)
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
    pub fn in_process(tiers: &[Quota], capacity: usize) -> Result<Self, Error> {
        let shape = TableLayout::new(tiers.len(), capacity)?.shape();
        Self::on(SharedFile::private(shape, |body| TableLayout::fill(body, tiers))?)
    }

    fn on(file: SharedFile) -> Result<Self, Error> {
        let ([first, second], clock) = (file.hash_key(), file.clock().clone());
        let hasher = SipHasher13::new_with_keys(first, second);
        let layout = TableLayout::read(&file)?;
        let table = Tiered::of(layout.keys(&file), layout.tiers(&file), (), clock);
        Ok(Self { file, table, hasher })
    }

    /// Reads `clock` instead of the file's. All who share the file must then read the same one.
    pub fn with_clock<C: Clock>(self, clock: C) -> HostTable<C> {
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
        self.table.tier_count()
    }

    /// The quota in force in `tier`, if there is such a tier.
    pub fn quota(&self, tier: usize) -> Option<Quota> {
        self.table.quota(tier)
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
    /// If the disk fails.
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
        /// If there is no such tier, or the lock that setters share cannot be had.
        pub fn set_quota / set_quota_at(&self, tier: usize, quota: Quota; now) -> Result<(), Error> {
            let set = self.file.as_only_setter(|| self.table.set_quota_from(tier, quota, now()))?;
            set.map_err(|error| Error::from(error).at(self.path()))
        }
    }

    twins! {
        /// How many keys hold a slot that cannot be reused yet. It reads the whole table.
        pub fn occupancy / occupancy_at(&self; now) -> usize {
            self.table.occupancy_at(now().time())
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
        self.table.by_hash(hash, tier)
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
