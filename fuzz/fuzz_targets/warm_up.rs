//! Sequences of calls on a `WarmUp`, against the area under the ramp.

#![no_main]

#[path = "../../tests/replay/warm_up.rs"]
mod replay;
#[path = "../../tests/replay/script.rs"]
mod script;
#[allow(dead_code)]
#[path = "../../tests/common/spans.rs"]
mod spans;

use spans::assert_within_quota;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| replay::replay(bytes));
