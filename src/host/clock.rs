//! One clock for all processes that share a file.

use std::time::SystemTime;

use super::error::Error;
use super::header::HEADER_LEN;
use super::memory::Memory;
use super::time_base::TimeBase;
use crate::time::{Clock, SystemClock, SystemReading, Timestamp};

/// The clock of a limit's file. It reads as Unix time, and the same in every process to 100 µs.
///
/// It is set from the wall clock once in each boot, and never runs backwards. [`SystemClock`] is set
/// once in each process, so the two differ in a process that started after a step of the wall clock.
/// Give this one to other limits of the process if you pass the same timestamps to them all.
///
/// ```
/// use penstock::host::HostLimiter;
/// use penstock::{Limit, Quota, TokenBucket};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("account.limit");
/// let account = HostLimiter::open(path, Quota::per_second(100))?;
/// let connection = TokenBucket::new(Quota::per_second(10)).with_clock(account.clock());
/// assert!((connection, account).try_acquire(1).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct HostClock {
    memory: Memory,
    /// What to add to [`SystemClock`], wrapping.
    skew: u64,
}

/// The boot that this process runs in.
#[derive(Clone, Copy)]
pub(super) struct Boot {
    pub(super) id: u64,
    /// What [`SystemClock`] would have read as it began, wrapping.
    pub(super) began: u64,
}

impl HostClock {
    /// A clock that reads as [`SystemClock`] does.
    pub(super) fn unshared(memory: Memory) -> Self {
        Self { memory, skew: 0 }
    }

    /// Takes up the file's offset, or sets it if it is from another boot.
    pub(super) fn join(memory: Memory, boot: Boot) -> Result<Self, Error> {
        let since_boot = || SystemClock.now().as_nanos().wrapping_sub(boot.began);
        let offset = time_base(&memory).offset(boot.id, since_boot, || wall_time().as_nanos());
        let offset = offset.ok_or_else(|| Error::damaged("its clock is past the year 2100"))?;
        Ok(Self { memory, skew: offset.wrapping_sub(boot.began) })
    }
}

#[inline]
fn time_base(memory: &Memory) -> &TimeBase {
    memory.get(HEADER_LEN)
}

fn wall_time() -> Timestamp {
    Timestamp::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Clock for HostClock {
    #[inline]
    fn now(&self) -> Timestamp {
        self.now_sharing(&mut SystemReading::default())
    }

    #[inline]
    fn now_sharing(&self, system: &mut SystemReading) -> Timestamp {
        let now = system.get().as_nanos().wrapping_add(self.skew);
        time_base(&self.memory).cover(now);
        Timestamp::from_nanos(now)
    }
}
