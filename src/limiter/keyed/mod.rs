//! A limit for each key, in fixed memory.

mod bucket;
mod common;
mod hasher;
mod ledger;
mod limit_req;
mod lines;
mod one_key;
mod slot;
mod table;
mod window;

pub use bucket::Keyed;
pub use hasher::KeyHasher;
pub use limit_req::{Delay, LimitReq, Verdict};
pub use window::KeyedWindow;
