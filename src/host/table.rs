use std::fmt;
use std::path::Path;

use siphasher::sip::SipHasher13;

use super::clock::HostClock;
use super::error::Error;
use super::file::{Blank, SharedFile};
use super::header::Kind;
use super::options::Options;
use super::table_layout::TableLayout;
use crate::denied::Denied;
use crate::limit::{Control, Feedback};
use crate::limiter::keyed::{BorrowWords, KeyCalls, KeyHash, Now, OneKey, TieredKey, TieredWords};
use crate::rule::Quota;
use crate::time::{Clock, Timestamp};

/// A [`Tiered`](crate::Tiered) table for all processes that open its file. It outlives them.
///
/// Its calls are those of `Tiered`, on keys of bytes, and what that says of them holds here. A process
/// that is killed or stopped in one holds up no take, and ties up no slot. The file takes 59 bytes for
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
    layout: TableLayout,
    is_evicting: bool,
    hasher: SipHasher13,
    clock: C,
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
        Self::on(SharedFile::open(
            path.as_ref(),
            options,
            layout.shape(),
            fill,
            TableLayout::check,
        )?)
    }

    /// Joins the table at `path`, whatever its tiers. It never makes a file.
    ///
    /// # Errors
    /// If the file cannot be opened for writing, or is foreign, cut short, damaged, newer or a single
    /// limit; and on a system other than Linux.
    pub fn attach(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::on(SharedFile::attach(path.as_ref(), Kind::Table, TableLayout::check)?)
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
        Ok(Self { layout: TableLayout::read(&file)?, file, is_evicting: false, hasher, clock })
    }

    /// Reads `clock` instead of the file's. All who share the file must then read the same one.
    pub fn with_clock<C: Clock>(self, clock: C) -> HostTable<C> {
        let Self { file, layout, is_evicting, hasher, .. } = self;
        HostTable { file, layout, is_evicting, hasher, clock }
    }

    /// The file's clock, for limits that share a group with this one.
    pub fn clock(&self) -> HostClock {
        self.clock.clone()
    }
}

impl<C> HostTable<C> {
    /// See [`Tiered::evicting`](crate::Tiered::evicting). It holds for the calls through this handle, and
    /// is not stored.
    #[must_use]
    pub fn evicting(mut self) -> Self {
        self.is_evicting = true;
        self
    }

    /// The number of tiers.
    pub fn tier_count(&self) -> usize {
        self.layout.tiers
    }

    /// The quota in force in `tier`, if there is such a tier.
    pub fn quota(&self, tier: usize) -> Option<Quota> {
        self.layout.tiers(&self.file).get(tier)?.quota()
    }

    /// The number of keys that the table was sized for.
    pub fn capacity(&self) -> usize {
        self.layout.capacity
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
        self.clock.now()
    }

    /// Takes `n` of `key`'s permits in `tier`, or none.
    ///
    /// # Errors
    /// As for [`Tiered::try_acquire`](crate::Tiered::try_acquire).
    #[inline]
    pub fn try_acquire(&self, key: &[u8], tier: usize, n: u64) -> Result<(), Denied> {
        self.in_tier(key, tier).try_acquire(n, &self.clock)
    }

    /// [`try_acquire`](HostTable::try_acquire) at `now`.
    ///
    /// # Errors
    /// As for `try_acquire`.
    #[inline]
    pub fn try_acquire_at(
        &self,
        key: &[u8],
        tier: usize,
        n: u64,
        now: Timestamp,
    ) -> Result<(), Denied> {
        self.in_tier(key, tier).take(n, 0, Now::given(now)).map(drop)
    }

    /// One key in one tier as a [`Limit`](crate::Limit). See [`Tiered::key`](crate::Tiered::key).
    #[inline]
    pub fn key<'a>(
        &'a self,
        key: &[u8],
        tier: usize,
    ) -> impl Feedback + Control + Copy + fmt::Debug + use<'a, C> {
        OneKey { key: self.in_tier(key, tier), clock: &self.clock }
    }

    /// Changes a tier for all keys and processes. See [`Tiered::set_quota`](crate::Tiered::set_quota).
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
    pub fn set_quota(&self, tier: usize, quota: Quota) -> Result<(), Error> {
        self.set_quota_from(tier, quota, None)
    }

    /// See [`Tiered::set_quota_at`](crate::Tiered::set_quota_at).
    ///
    /// # Errors
    /// As for [`set_quota`](HostTable::set_quota).
    pub fn set_quota_at(&self, tier: usize, quota: Quota, now: Timestamp) -> Result<(), Error> {
        self.set_quota_from(tier, quota, Some(now))
    }

    /// Refuses `key` in every tier before `until`. See [`Tiered::ban`](crate::Tiered::ban).
    ///
    /// A ban whose process is killed in this call may not hold: make it again.
    ///
    /// ```
    /// use std::time::Duration;
    /// use penstock::host::HostTable;
    /// use penstock::{ManualClock, Quota, Reason};
    ///
    /// let accounts = HostTable::in_process(&[Quota::per_hour(10)], 100)?;
    /// let accounts = accounts.with_clock(ManualClock::new());
    /// accounts.ban(b"eve", accounts.now() + Duration::from_secs(600))?;
    /// assert_eq!(accounts.try_acquire(b"eve", 0, 1).unwrap_err().reason(), Reason::Paused);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If other bans and pauses leave no room.
    pub fn ban(&self, key: &[u8], until: Timestamp) -> Result<(), Denied> {
        self.ban_at(key, until, self.now())
    }

    /// [`ban`](HostTable::ban) at `now`, which tells which other bans are over.
    ///
    /// # Errors
    /// As for `ban`.
    pub fn ban_at(&self, key: &[u8], until: Timestamp, now: Timestamp) -> Result<(), Denied> {
        self.in_tier(key, 0).ban(until, now)
    }

    /// Lifts `key`'s ban, if it has one.
    pub fn unban(&self, key: &[u8]) {
        self.unban_at(key, self.now());
    }

    /// [`unban`](HostTable::unban) from `now` on.
    pub fn unban_at(&self, key: &[u8], now: Timestamp) {
        self.in_tier(key, 0).unban(now);
    }

    /// How many keys hold a slot that cannot be reused yet. It reads the whole table.
    pub fn occupancy(&self) -> usize {
        self.occupancy_at(self.now())
    }

    /// [`occupancy`](HostTable::occupancy) at `now`.
    pub fn occupancy_at(&self, now: Timestamp) -> usize {
        self.words().occupancy(now)
    }

    #[inline]
    fn in_tier(&self, key: &[u8], tier: usize) -> TieredKey<'_, Self> {
        TieredKey::new(self, KeyHash::new(self.hasher.hash(key)), tier)
    }

    fn set_quota_from(
        &self,
        tier: usize,
        quota: Quota,
        time: Option<Timestamp>,
    ) -> Result<(), Error> {
        let set = self.file.as_only_setter(|| self.words().set_quota(tier, quota, time))?;
        set.map_err(|error| Error::from(error).at(self.path()))
    }
}

impl<C: Clock> BorrowWords for HostTable<C> {
    #[inline]
    fn words(&self) -> TieredWords<'_> {
        self.layout.words(&self.file, self.is_evicting, &self.clock)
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
