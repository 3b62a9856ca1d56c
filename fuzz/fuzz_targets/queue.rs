//! Sequences of calls on a queue, against plain `VecDeque`s.

#![no_main]

#[path = "../../tests/replay/queue.rs"]
mod replay;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| replay::replay(bytes));
