//! Making, joining and locking the file of a limit or a table.
//!
//! A file is built where nobody can find it and then linked into place, so nobody sees half of one.
//! Of processes that race to make it, one links its own and all open that.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::vec::Vec;
use std::{format, thread};

use super::clock::HostClock;
use super::error::{Error, ErrorKind};
use super::header::{BODY_START, HEADER_LEN, Header, Kind, Shape, VERSION, too_long};
use super::memory::Memory;
use super::options::Options;
use super::os::{Draft, FileLock, allocate, this_boot};
use crate::limiter::ClaimSet;
use crate::slab::{Slab, Words};
use crate::sync::SpinLock;
use crate::time::SystemClock;

/// The body of a new file: zeros, which nobody else can see yet.
pub(super) struct Blank(Memory);

impl Blank {
    /// `offset` counts from the start of the body, which is aligned to 256 bytes.
    pub(super) fn put<T: Words>(&mut self, offset: usize, value: T) {
        self.0.put(BODY_START + offset, value);
    }
}

/// How the body of one [`Kind`] of file is checked, and brought up to today's version.
pub(super) trait Format {
    const KIND: Kind;

    /// Refuses a body of any version that is not sound, and tells how long today's version of it is.
    ///
    /// It runs before anything is written, and must not read the clock. It must refuse
    /// [`params`](SharedFile::params) that do not fit the [`body_len`](SharedFile::body_len).
    fn check(&self, file: &SharedFile) -> Result<u64, Error>;

    /// Fills in what version 1 lacks. It must be safe to stop anywhere, and then run again.
    fn upgrade(&self, file: &SharedFile) -> Result<(), Error>;
}

/// Where the claims of waiters are, counted from the start of the file. They end where the body starts.
const CLAIMS: usize = BODY_START - size_of::<ClaimSet>();

/// A mapped file whose header is valid. Its body may hold anything.
pub(super) struct SharedFile {
    header: Header,
    memory: Memory,
    clock: HostClock,
    home: Home,
}

enum Home {
    File { file: File, path: PathBuf },
    Process { setters: SpinLock<()> },
}

impl SharedFile {
    /// Joins the file at `path`, or first makes one of `shape` whose body `fill` writes.
    pub(super) fn open(
        path: &Path,
        options: Options,
        shape: Shape,
        fill: impl FnOnce(&mut Blank),
        format: &impl Format,
    ) -> Result<Self, Error> {
        if options.mode & 0o600 != 0o600 || options.mode > 0o777 {
            let mode = options.mode;
            let message = format!("mode is {mode:o}, but must be from 600 to 777 in octal");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        if let Ok(false) = path.try_exists() {
            create(path, options.mode, shape, fill).map_err(|error| error.at(Some(path)))?;
        }
        Self::attach(path, format)
    }

    /// Joins the file at `path`, and upgrades it if it is of version 1.
    pub(super) fn attach<F: Format>(path: &Path, format: &F) -> Result<Self, Error> {
        let attach = || {
            let boot = this_boot()?;
            let opened = File::options().read(true).write(true).open(path);
            let file = opened.map_err(Error::cannot("open the file"))?;
            let header = match read_header(&file, F::KIND) {
                Ok(header) if header.version == VERSION => header,
                // A header that another process is just upgrading can be read half written.
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => Self::upgrade(&file, path, format)?,
            };
            let mut shared = Self::map(&file, header, path)?;
            format.check(&shared)?;
            shared.clock = HostClock::join(shared.memory.clone(), boot)?;
            Ok(shared)
        };
        attach().map_err(|error: Error| error.at(Some(path)))
    }

    /// The counts stay where they are, so a process of the last release that has the file open goes
    /// on sharing them. The new header is written last: until then the file is still of version 1, and
    /// if this process is killed, the next to open the file starts again.
    fn upgrade<F: Format>(file: &File, path: &Path, format: &F) -> Result<Header, Error> {
        let (_lock, cannot) = (lock(file)?, Error::cannot("upgrade the file"));
        let mut header = read_header(file, F::KIND)?;
        if header.version < VERSION {
            header.shape.body_len = format.check(&Self::map(file, header, path)?)?;
            header.version = VERSION;
            if file.metadata().map_err(&cannot)?.len() > header.file_len() {
                return Err(too_long());
            }
            allocate(file, header.file_len()).map_err(&cannot)?;
            let upgraded = Self::map(file, header, path)?;
            format.upgrade(&upgraded)?;
            upgraded.flush()?;
            { file }
                .rewind()
                .and_then(|()| { file }.write_all(&header.to_bytes()))
                .map_err(cannot)?;
        }
        Ok(header)
    }

    fn map(file: &File, header: Header, path: &Path) -> Result<Self, Error> {
        let mapped = || Ok((Memory::of_file(file, header.file_len())?, file.try_clone()?));
        let (memory, file) = mapped().map_err(Error::cannot("map the file"))?;
        Ok(Self::new(header, memory, Home::File { file, path: path.into() }))
    }

    /// The same layout in memory of this process alone.
    pub(super) fn private(shape: Shape, fill: impl FnOnce(&mut Blank)) -> Result<Self, Error> {
        let header = Header::new(shape);
        let memory = Memory::private(header.file_len()).map_err(Error::cannot("get memory"))?;
        let mut blank = Blank(memory);
        fill(&mut blank);
        // As opening a file does, so that no take pays for it.
        SystemClock::init();
        Ok(Self::new(header, blank.0, Home::Process { setters: SpinLock::new(()) }))
    }

    fn new(header: Header, memory: Memory, home: Home) -> Self {
        Self { header, clock: HostClock::unshared(memory.clone()), memory, home }
    }

    pub(super) fn params(&self) -> [u64; 4] {
        self.header.shape.params
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.header.version == 1
    }

    pub(super) fn body_len(&self) -> u64 {
        self.header.shape.body_len
    }

    /// Random, and the same in every process.
    pub(super) fn hash_key(&self) -> [u64; 2] {
        self.header.key
    }

    #[inline]
    pub(super) fn clock(&self) -> &HostClock {
        &self.clock
    }

    pub(super) fn path(&self) -> Option<&Path> {
        match &self.home {
            Home::File { path, .. } => Some(path),
            Home::Process { .. } => None,
        }
    }

    /// The value at `offset` in the body.
    ///
    /// # Panics
    /// If it is outside the mapping or not aligned. So an offset must never come from the body.
    #[inline(always)]
    pub(super) fn get<T: Words>(&self, offset: usize) -> &T {
        self.memory.get(BODY_START + offset)
    }

    /// [`get`](SharedFile::get) for `len` values in a row.
    #[inline(always)]
    pub(super) fn slice<T: Words>(&self, offset: usize, len: usize) -> &[T] {
        self.memory.slice(BODY_START + offset, len)
    }

    /// A [`slice`](SharedFile::slice) that outlives this handle.
    pub(super) fn slab<T: Words>(&self, offset: usize, len: usize) -> Slab<T> {
        self.memory.slab(BODY_START + offset, len)
    }

    /// The words for the claims of waiters. A single limit uses only the first.
    #[inline(always)]
    pub(super) fn claims(&self) -> &ClaimSet {
        self.memory.get(CLAIMS)
    }

    /// [`claims`](SharedFile::claims) that outlive this handle.
    pub(super) fn claims_slab(&self) -> Slab<ClaimSet> {
        self.memory.slab(CLAIMS, 1)
    }

    /// Runs `set` while no other thread or process is in such a call.
    pub(super) fn as_only_setter<T>(&self, set: impl FnOnce() -> T) -> Result<T, Error> {
        match &self.home {
            Home::File { file, path } => {
                let _lock = lock(file).map_err(|error| error.at(Some(path)))?;
                Ok(set())
            }
            Home::Process { setters } => Ok(setters.with(|()| set())),
        }
    }

    /// Waits until the disk has all that was written so far.
    pub(super) fn flush(&self) -> Result<(), Error> {
        let Home::File { path, .. } = &self.home else { return Ok(()) };
        self.memory.flush().map_err(|error| Error::cannot("flush the file")(error).at(Some(path)))
    }
}

/// Losing the race to make the file is no failure.
fn create(
    path: &Path,
    mode: u32,
    shape: Shape,
    fill: impl FnOnce(&mut Blank),
) -> Result<(), Error> {
    this_boot()?;
    let header = Header::new(shape);
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    let build = || {
        let draft = Draft::new(folder)?;
        allocate(&draft.file, header.file_len())?;
        (&draft.file).write_all(&header.to_bytes())?;
        fill(&mut Blank(Memory::of_file(&draft.file, header.file_len())?));
        match draft.link(path, mode) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    };
    build().map_err(Error::cannot("make the file"))?;
    // Makes the name last through a power cut. A folder that cannot be read holds a limit all the same.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

fn read_header(file: &File, kind: Kind) -> Result<Header, Error> {
    let cannot_read = Error::cannot("read the file");
    if !file.metadata().map_err(&cannot_read)?.is_file() {
        return Err(Error::new(ErrorKind::ForeignFile, "not a regular file"));
    }
    let mut start = Vec::new();
    { file }
        .rewind()
        .and_then(|()| file.take(HEADER_LEN as u64).read_to_end(&mut start))
        .map_err(&cannot_read)?;
    // The length is read last, since an upgrade makes the file longer before it writes the header.
    Header::parse(&start, file.metadata().map_err(&cannot_read)?.len(), kind)
}

/// Polls, so that a holder that is stopped ends in an error and not in a wait without end.
fn lock(file: &File) -> Result<FileLock, Error> {
    const POLLS: u32 = 5_000;
    let cannot_lock = Error::cannot("lock the file");
    let lock = FileLock::new(file).map_err(&cannot_lock)?;
    for _ in 0..POLLS {
        match lock.try_lock() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return outcome.map(|()| lock).map_err(cannot_lock),
        }
        thread::sleep(Duration::from_millis(1));
    }
    Err(Error::new(ErrorKind::Busy, "another process is changing the limit, and may be stopped"))
}
