//! The counts of past windows, which only Redis keeps.

use std::any::Any;
use std::boxed::Box;
use std::time::Duration;
use std::vec::Vec;

use redis::{Value, from_redis_value};

use super::net::Link;
use super::store::Redis;
use crate::store::{Engine, Error};
use crate::time::Timestamp;

/// The counts of one fixed window, in permits. Its times are Unix times on the server's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowCounts {
    opens: Timestamp,
    closes: Timestamp,
    granted: u64,
    offered: u64,
    open: bool,
}

impl WindowCounts {
    /// The window's first moment.
    pub const fn opens_at(&self) -> Timestamp {
        self.opens
    }

    /// The first moment after the window.
    pub const fn closes_at(&self) -> Timestamp {
        self.closes
    }

    /// The permits granted.
    pub const fn granted(&self) -> u64 {
        self.granted
    }

    /// The permits asked for, granted or not. A request above the limit is not sent, nor counted.
    pub const fn offered(&self) -> u64 {
        self.offered
    }

    /// Whether the window was still counting when it was read.
    pub const fn is_open(&self) -> bool {
        self.open
    }
}

/// The windows of `key` that are open or kept, oldest first. The engine's store is a `Redis<L>`.
pub(super) async fn read<L: Link>(engine: &Engine, key: &str) -> Result<Vec<WindowCounts>, Error> {
    if engine.options().history.is_zero() {
        return Err(Error::invalid("history needs a limiter with Options::with_history"));
    }
    let asked = engine.ask(key, |store, deadline| {
        let redis = (store as &dyn Any).downcast_ref::<Redis<L>>().expect("its limiter made it");
        Box::pin(async move { parse(redis.history(key, deadline).await?) })
    });
    asked.await
}

fn parse(reply: Value) -> Result<Vec<WindowCounts>, Error> {
    let rows: Vec<(u64, u64, u64, u64, bool)> =
        from_redis_value(reply).map_err(Error::malformed_reply)?;
    let moment = |micros| Timestamp::ZERO + Duration::from_micros(micros);
    let counts = |(opens, closes, granted, offered, open)| WindowCounts {
        opens: moment(opens),
        closes: moment(closes),
        granted,
        offered,
        open,
    };
    Ok(rows.into_iter().map(counts).collect())
}
