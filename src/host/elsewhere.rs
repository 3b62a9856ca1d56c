//! Stands in for `linux.rs` on other systems, where no file opens.

use std::fs::File;
use std::io;
use std::path::Path;

use super::clock::Boot;
use super::error::{Error, ErrorKind};
use super::link::Loss;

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

pub(super) fn is_in_use(_file: &File) -> bool {
    false
}

pub(super) fn mark_in_use(_file: &File) {}

pub(super) fn id_of(_file: &File) -> Option<[u64; 2]> {
    None
}

pub(super) fn loss_of(_file: &File, _path: &Path) -> Option<Loss> {
    None
}

/// # Safety
/// As on Linux, though this does nothing.
#[allow(unsafe_code)]
pub(super) unsafe fn remap_privately(_file: &File, _start: *mut u8, _len: usize) -> io::Result<()> {
    unsupported()
}

pub(super) struct FileLock<'a>(core::marker::PhantomData<&'a File>);

impl<'a> FileLock<'a> {
    pub(super) fn try_new(_file: &'a File) -> io::Result<Self> {
        unsupported()
    }
}
