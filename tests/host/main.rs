//! Limits in a file, with real processes.

#![cfg(target_os = "linux")]

#[cfg(feature = "cli")]
mod cli;
#[path = "../common/mod.rs"]
mod common;
mod crashes;
mod declared;
mod file;
mod limiter;
mod names;
mod process;
#[path = "../replay/host.rs"]
mod replay;
#[allow(dead_code)]
#[path = "../replay/script.rs"]
mod script;
mod settings;
mod sharing;
mod support;
mod table;
mod upgrade;
mod users;
mod venue;
mod windows;
