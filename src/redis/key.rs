//! The names of keys in Redis: `penstock:1:<kind>:<name>:<key>`. This is stored data.

use std::fmt::Write;
use std::format;
use std::string::String;

use crate::config_error::ConfigError;

const MAX_BYTES: usize = 1_024;

/// The start that all keys of one limiter share.
#[derive(Debug)]
pub(super) struct Prefix(String);

impl Prefix {
    pub(super) fn new(kind: &str, name: &str) -> Result<Self, ConfigError> {
        ConfigError::check_size("the name's length in bytes", name.len(), MAX_BYTES)?;
        let mut prefix = format!("penstock:1:{kind}:");
        escape(name, &mut prefix);
        prefix.push(':');
        Ok(Self(prefix))
    }

    pub(super) fn key(&self, key: &str) -> Result<String, ConfigError> {
        let length = key.len() as u64;
        ConfigError::check_count("the key's length in bytes", length, 0, MAX_BYTES as u64)?;
        let mut whole = String::with_capacity(self.0.len() + key.len());
        whole.push_str(&self.0);
        escape(key, &mut whole);
        Ok(whole)
    }
}

/// With colons escaped no two keys collide, and with braces escaped no user picks a Cluster slot.
fn escape(text: &str, out: &mut String) {
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            out.push(byte.into());
        } else {
            // Writing to a string cannot fail.
            let _ = write!(out, "%{byte:02X}");
        }
    }
}
