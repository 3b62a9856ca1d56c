//! Sequences of calls on tiny keyed tables, against maps of exact buckets and of counters.

#![no_main]

#[path = "../../tests/replay/keyed.rs"]
mod buckets;
#[path = "../../tests/replay/keyed_window.rs"]
mod counters;
#[allow(dead_code)]
#[path = "../../tests/common/exact_bucket.rs"]
mod exact_bucket;
#[allow(dead_code)]
#[path = "../../tests/replay/script.rs"]
mod script;
#[allow(dead_code)]
#[path = "../../tests/common/spans.rs"]
mod spans;

use exact_bucket::ExactBucket;
use spans::assert_within_quota;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match bytes.split_first() {
    Some((kind, script)) if kind % 2 == 0 => buckets::replay(script),
    Some((_, script)) => counters::replay(script),
    None => {}
});
