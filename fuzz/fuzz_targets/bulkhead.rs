//! Sequences of entries and exits on a `Bulkhead`, against the guards that are alive.

#![no_main]

#[path = "../../tests/replay/bulkhead.rs"]
mod replay;
#[allow(dead_code)]
#[path = "../../tests/replay/script.rs"]
mod script;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| replay::replay(bytes));
