//! What a shared file needs of the system.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{format, io, process};

use super::clock::Boot;
use super::error::{Error, ErrorKind};
use super::header::checksum;
use crate::sync::AtomicU128;

/// Fails where a file cannot be shared, so it comes before any other call here.
pub(super) fn this_boot() -> Result<Boot, Error> {
    if !AtomicU128::is_lock_free() || cfg!(not(target_has_atomic = "64")) {
        let message = "sharing a limit needs a 128-bit compare-and-swap, which this CPU lacks";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let id = fs::read("/proc/sys/kernel/random/boot_id")
        .map_err(Error::cannot("read the boot's id from /proc"))?;
    Ok(Boot { id: checksum(&id), began: crate::time::boot_offset() })
}

/// Makes `file` at least `len` bytes long, with zeros that have their blocks. A write to a hole in a
/// mapping would raise a signal on a full disk.
pub(super) fn allocate(file: &File, len: u64) -> io::Result<()> {
    let len = len.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?;
    loop {
        // SAFETY: the call takes no pointer, and the descriptor is open.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// A file that nobody else can find yet.
pub(super) struct Draft {
    pub(super) file: File,
    /// Its name, on a file system that has no files without one.
    name: Option<PathBuf>,
}

impl Draft {
    /// It has no name if that can be, so that a process that is killed leaves nothing behind.
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        match private_file().custom_flags(libc::O_TMPFILE).open(folder) {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => Self::named(folder),
            opened => Ok(Self { file: opened?, name: None }),
        }
    }

    fn named(folder: &Path) -> io::Result<Self> {
        let name =
            folder.join(format!(".penstock-{:x}", RandomState::new().hash_one(process::id())));
        Ok(Self { file: private_file().create_new(true).open(&name)?, name: Some(name) })
    }

    /// Makes it appear at `path`, whole. It fails if anything is there.
    pub(super) fn link(&self, path: &Path, mode: u32) -> io::Result<()> {
        self.file.set_permissions(Permissions::from_mode(mode))?;
        // Else a power cut could keep the name and lose the header.
        self.file.sync_all()?;
        let from = self.name.clone().unwrap_or_else(|| path_of(&self.file));
        let c_path = |path: &Path| CString::new(path.as_os_str().as_bytes());
        let (from, to, here) = (c_path(&from)?, c_path(path)?, libc::AT_FDCWD);
        // SAFETY: both paths end in a zero byte, and outlive the call.
        succeeded(unsafe {
            libc::linkat(here, from.as_ptr(), here, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = fs::remove_file(name);
        }
    }
}

/// The setters' lock. The kernel frees it when its process dies.
pub(super) struct FileLock(File);

impl FileLock {
    /// Opens `file` anew: a lock belongs to an opening, which threads and forked children share.
    pub(super) fn new(file: &File) -> io::Result<Self> {
        File::open(path_of(file)).map(Self)
    }

    /// Fails with `WouldBlock` while another holds it.
    pub(super) fn try_lock(&self) -> io::Result<()> {
        self.flock(libc::LOCK_EX | libc::LOCK_NB)
    }

    fn flock(&self, operation: libc::c_int) -> io::Result<()> {
        // SAFETY: the call takes no pointer, and the descriptor is open.
        succeeded(unsafe { libc::flock(self.0.as_raw_fd(), operation) })
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough if another thread has forked meanwhile.
        let _ = self.flock(libc::LOCK_UN);
    }
}

fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600);
    options
}

/// A path to an open file that holds even if the file has no name, or another one by now.
fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn succeeded(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_draft_leaves_only_its_link_and_replaces_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("limit");
        let outcomes = [300, 400].map(|len| {
            let draft = Draft::named(folder.path()).unwrap();
            allocate(&draft.file, len).unwrap();
            draft.link(&path, 0o600).map_err(|error| error.kind())
        });
        assert_eq!(outcomes, [Ok(()), Err(io::ErrorKind::AlreadyExists)]);
        assert_eq!(fs::read(path).unwrap().len(), 300);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
