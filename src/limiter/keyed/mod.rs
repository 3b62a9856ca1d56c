//! A limit for each key, in fixed memory.

mod batch;
mod bucket;
mod common;
mod hasher;
mod holds;
mod home;
mod limit_req;
mod meter_map;
mod table;
mod tiered;
mod window;

pub use bucket::Keyed;
pub use hasher::KeyHasher;
pub use limit_req::{Delay, LimitReq, Verdict};
pub use meter_map::MeterMap;
pub use tiered::Tiered;
pub use window::KeyedWindow;
// What a table in a file is built from.
#[cfg(feature = "host")]
pub(crate) use {
    batch::decide_in_runs,
    holds::HoldTable,
    home::{KeyHome, KeyRule, KeyTable, take_from},
    table::{KeyHash, LinePair, Table, TableHeader, check_capacity},
    tiered::{MAX_TIERS, Tier, check_tiers, debts_capacity, tiered_calls},
};

// SAFETY: each is `repr(C)`, of atomic integers and `repr(C)` or transparent wrappers of them.
#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
const _: () = {
    unsafe impl crate::slab::Words for table::LinePair {}
    unsafe impl crate::slab::Words for table::TableHeader {}
    unsafe impl crate::slab::Words for tiered::Tier {}
};
