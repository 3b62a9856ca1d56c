//! Reads what C passes in.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

use libc::c_char;
use penstock::host::Options;
use penstock::{ParseError, Timestamp};

use crate::output::Failure;
use crate::output::penstock_code::{
    PENSTOCK_ERROR_INVALID_INPUT, PENSTOCK_ERROR_NULL, PENSTOCK_ERROR_PARSE,
};

/// How a limit or a table is opened. Zero in any field means the default, so start from `{0}`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct penstock_options {
    /// For a new file of a sliding window: the most that its limit can be raised to. The default
    /// is four times the first limit, as far as that is within 100,000.
    pub max_limit: u64,
    /// For a new file: its permissions, such as 0660. The default is 0600. No umask applies.
    pub mode: u32,
    /// For a table: where there is no room for a new key, forget another rather than refuse it.
    /// That key starts again with a full burst. It holds for this handle, and is not stored.
    pub evicting: bool,
    /// Room for the options of a later release. Anything but zeros is an error.
    pub reserved: [u64; 6],
}

impl penstock_options {
    /// NULL means the defaults. An option that this release does not know is refused, not ignored.
    pub(crate) fn read(given: Option<&Self>) -> Result<Self, Failure> {
        let options = given.copied().unwrap_or_default();
        if options.reserved.iter().any(|&word| word != 0) {
            let message = "`options.reserved` is not zero: start the options from {0}";
            return Err(Failure::new(PENSTOCK_ERROR_INVALID_INPUT, message));
        }
        Ok(options)
    }

    pub(crate) fn for_file(self) -> Options {
        let Self { max_limit, mode, .. } = self;
        let options = if mode == 0 { Options::new() } else { Options::new().with_mode(mode) };
        if max_limit == 0 { options } else { options.with_max_limit(max_limit) }
    }
}

pub(crate) fn needed<T>(name: &str, pointer: Option<T>) -> Result<T, Failure> {
    pointer.ok_or_else(|| Failure::new(PENSTOCK_ERROR_NULL, format_args!("`{name}` is NULL")))
}

/// The time that a `now` names, or `None` for `PENSTOCK_NOW`.
#[inline]
pub(crate) fn given(now: u64) -> Option<Timestamp> {
    (now != u64::MAX).then_some(Timestamp::from_nanos(now))
}

/// An empty array may be NULL, as that of an empty C++ container is.
///
/// # Safety
/// `start` is NULL, or points to `count` values that stay unchanged for `'a`.
#[inline]
pub(crate) unsafe fn array<'a, T>(start: *const T, count: usize) -> Option<&'a [T]> {
    if start.is_null() {
        (count == 0).then_some(&[])
    } else {
        // SAFETY: it is not NULL, and the caller promises the rest.
        Some(unsafe { std::slice::from_raw_parts(start, count) })
    }
}

/// # Safety
/// `text` is NULL, or ends with a NUL and stays unchanged for `'a`.
unsafe fn c_str<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: it is not NULL, and the caller promises the rest.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// As for `c_str`.
pub(crate) unsafe fn read_path<'a>(path: *const c_char) -> Option<&'a Path> {
    // SAFETY: the caller's promise is the same.
    unsafe { c_str(path) }.map(|path| OsStr::from_bytes(path.to_bytes()).as_ref())
}

/// # Safety
/// As for `c_str`.
pub(crate) unsafe fn parse<T>(name: &str, text: *const c_char) -> Result<T, Failure>
where
    T: FromStr<Err = ParseError>,
{
    // SAFETY: the caller's promise is the same.
    let text = needed(name, unsafe { c_str(text) })?.to_str();
    let not_text = |_| Failure::new(PENSTOCK_ERROR_PARSE, format_args!("`{name}` is not UTF-8"));
    Ok(text.map_err(not_text)?.parse()?)
}
