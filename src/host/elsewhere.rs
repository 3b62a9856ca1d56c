//! Stands in for `linux.rs` on other systems, where no file opens.

use std::fs::File;
use std::io;
use std::path::Path;

use super::clock::Boot;
use super::error::{Error, ErrorKind};

pub(super) fn this_boot() -> Result<Boot, Error> {
    Err(Error::new(ErrorKind::Unsupported, "sharing a limit through a file needs Linux"))
}

fn unsupported<T>() -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(super) fn allocate(_file: &File, _len: u64) -> io::Result<()> {
    unsupported()
}

pub(super) struct Draft {
    pub(super) file: File,
}

impl Draft {
    pub(super) fn new(_folder: &Path) -> io::Result<Self> {
        unsupported()
    }

    pub(super) fn link(&self, _path: &Path, _mode: u32) -> io::Result<()> {
        unsupported()
    }
}

pub(super) struct FileLock;

impl FileLock {
    pub(super) fn new(_file: &File) -> io::Result<Self> {
        unsupported()
    }

    pub(super) fn try_lock(&self) -> io::Result<()> {
        unsupported()
    }
}
