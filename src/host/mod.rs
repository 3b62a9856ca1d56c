//! One limit for all processes on a machine, in a file that outlives them.
//!
//! There is no daemon and no server. Each process maps the file, and takes a permit with the same
//! compare-and-swap as a thread would. Start with [`HostLimiter::open`]. `docs/host.md` tells what
//! a file survives, whom it must be trusted from, and its layout.

mod annex;
#[cfg(target_os = "linux")]
mod boot;
mod clock;
mod declared;
mod error;
mod file;
mod header;
mod layout;
mod limiter;
mod link;
mod mapped;
mod memory;
mod options;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod os;
mod settings;
mod table;
mod table_layout;
mod tiers;
mod time_base;
mod venue;

pub use clock::HostClock;
pub use error::{Error, ErrorKind};
pub use limiter::HostLimiter;
pub use options::Options;
pub use table::HostTable;
