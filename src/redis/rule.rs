use std::format_args;
use std::time::Duration;

use super::Error;
use crate::config_error::ConfigError;
use crate::rule::{Quota, Window, YEAR};
use crate::time::Timestamp;

/// A thousand times this, doubled, is below 2⁵³.
const MAX_RATE_PERMITS: u64 = 4_000_000_000_000;
const MAX_COUNT: u64 = 1_000_000_000_000_000;
/// Each grant is a record on the server.
const MAX_SLIDING_LIMIT: u64 = 1_000_000;
/// `history` reads them all in one script.
const MAX_KEPT_WINDOWS: u32 = 10_000;

/// The algorithm that a shared limiter applies to each key. A [`Quota`] converts to a token bucket.
///
/// Scripts count in doubles, so connecting refuses a rule outside the range that they keep exact:
///
/// | rule | range |
/// | --- | --- |
/// | token bucket | at most 4·10¹² permits in the period, and a burst of at most 10¹⁵ |
/// | fixed or aligned window | a limit of at most 10¹⁵; period and boundary in whole microseconds |
/// | sliding window | a limit of at most 10⁶; period in whole microseconds |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub(super) Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bucket(Quota),
    Fixed { window: Window, boundary: Option<Timestamp> },
    Sliding(Window),
}

impl Rule {
    /// The rule of [`TokenBucket`](crate::TokenBucket).
    pub const fn token_bucket(quota: Quota) -> Self {
        Self(Kind::Bucket(quota))
    }

    /// A fixed window that opens at a key's first request.
    pub const fn fixed_window(window: Window) -> Self {
        Self(Kind::Fixed { window, boundary: None })
    }

    /// Fixed windows with edges at `boundary` ± k·period, in Unix time on the server's clock.
    pub const fn aligned_window(window: Window, boundary: Timestamp) -> Self {
        Self(Kind::Fixed { window, boundary: Some(boundary) })
    }

    /// An exact sliding window: a grant at t counts in [t, t + period).
    pub const fn sliding_window(window: Window) -> Self {
        Self(Kind::Sliding(window))
    }

    /// The most permits that one call can take.
    pub(super) const fn max_request(&self) -> u64 {
        match self.0 {
            Kind::Bucket(quota) => quota.burst(),
            Kind::Fixed { window, .. } | Kind::Sliding(window) => window.limit(),
        }
    }

    /// The rule's part in the names of its keys.
    pub(super) const fn stored_name(&self) -> &'static str {
        match self.0 {
            Kind::Bucket(_) => "bucket",
            Kind::Fixed { .. } => "fixed",
            Kind::Sliding(_) => "sliding",
        }
    }

    /// The quota, for a `call` that only a token bucket has.
    pub(super) fn quota_for(&self, call: &str) -> Result<Quota, Error> {
        match self.0 {
            Kind::Bucket(quota) => Ok(quota),
            _ => Err(Error::invalid(format_args!("{call} needs a token bucket, not a window"))),
        }
    }

    pub(super) fn check(&self, history: Duration) -> Result<(), Error> {
        let count = ConfigError::check_count;
        match self.0 {
            Kind::Fixed { window, boundary } => {
                count("limit on Redis", window.limit(), 1, MAX_COUNT)?;
                check_whole_micros("period", window.period_nanos())?;
                check_whole_micros("boundary", boundary.unwrap_or_default().as_nanos())?;
                let longest = (window.period() * MAX_KEPT_WINDOWS).min(YEAR * 10);
                Ok(ConfigError::check_time("history", history, Duration::ZERO, longest)?)
            }
            _ if !history.is_zero() => {
                Err(Error::invalid("keeping history needs a fixed or aligned window"))
            }
            Kind::Bucket(quota) => {
                count("permits on Redis", quota.permits(), 1, MAX_RATE_PERMITS)?;
                Ok(count("burst on Redis", quota.burst(), 1, MAX_COUNT)?)
            }
            Kind::Sliding(window) => {
                count("sliding limit on Redis", window.limit(), 1, MAX_SLIDING_LIMIT)?;
                check_whole_micros("period", window.period_nanos())
            }
        }
    }
}

impl From<Quota> for Rule {
    fn from(quota: Quota) -> Self {
        Self::token_bucket(quota)
    }
}

fn check_whole_micros(name: &str, nanos: u64) -> Result<(), Error> {
    if nanos.is_multiple_of(1_000) {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "{name} is {nanos} ns, but on Redis must be a whole number of microseconds"
    )))
}
