//! Sequences of calls and changes on an `Adjustable`, between two bounds on what it may owe.

#![no_main]

#[path = "../../tests/replay/adjustable.rs"]
mod replay;
#[path = "../../tests/replay/script.rs"]
mod script;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| replay::replay(bytes));
