//! The lock-free rate limiter for hot paths.

#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(any(feature = "std", test))]
extern crate std;

mod config_error;
#[cfg(feature = "metrics")]
mod counted;
mod denied;
mod ip_key;
mod limit;
mod limiter;
#[cfg(feature = "alloc")]
pub mod queue;
#[cfg(feature = "redis")]
pub mod redis;
mod rule;
mod sync;
#[cfg(feature = "parse")]
mod text;
mod time;
#[cfg(feature = "tower")]
pub mod tower;
#[cfg(feature = "tokio")]
mod wait;

pub use config_error::ConfigError;
#[cfg(feature = "metrics")]
pub use counted::{Counted, Counts};
pub use denied::{Denied, Reason};
pub use ip_key::IpKey;
pub use limit::{Feedback, Headroom, Limit, Receipt, Settle, try_acquire_all, try_acquire_all_at};
pub use limiter::{Adjustable, Bulkhead, FixedWindow, Guard, Reservation, TokenBucket, WarmUp};
#[cfg(feature = "alloc")]
pub use limiter::{
    Delay, KeyHasher, Keyed, KeyedWindow, LimitReq, OwnedGuard, SlidingWindow, Verdict,
};
#[cfg(feature = "std")]
pub use limiter::{Local, Sharded};
pub use rule::{Quota, Usage, Window};
#[cfg(feature = "parse")]
pub use text::ParseError;
pub use time::{Clock, SystemClock, Timestamp};
#[cfg(feature = "std")]
pub use time::{ManualClock, PreciseClock, StdClock};
#[cfg(feature = "tokio")]
pub use wait::{Fair, PacedSink, PacedSinkError, PacedStream, Rejected, TokioClock};

#[cfg(all(doctest, feature = "serde"))]
#[doc = include_str!("../docs/configuration.md")]
struct ConfigurationDocs;
#[cfg(all(doctest, feature = "metrics"))]
#[doc = include_str!("../docs/metrics.md")]
struct MetricsDocs;
#[cfg(all(doctest, feature = "redis"))]
#[doc = include_str!("../docs/redis.md")]
struct RedisDocs;
#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../docs/async.md")]
struct AsyncDocs;
#[cfg(all(doctest, feature = "axum", feature = "tonic"))]
#[doc = include_str!("../docs/tower.md")]
struct TowerDocs;
