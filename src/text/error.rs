use core::fmt;
use std::string::String;

use crate::config_error::ConfigError;

/// The longest input.
pub(super) const MAX_BYTES: usize = 256;
/// How much of an overlong input is quoted.
const EXCERPT_CHARS: usize = 32;

/// Text that is no valid [`Quota`](crate::Quota), [`Window`](crate::Window) or
/// [`Rule`](crate::Rule).
///
/// Its message is one line, which quotes the text and names the cause.
///
/// ```
/// let error = "-5/s".parse::<penstock::Quota>().unwrap_err();
/// assert_eq!(error.to_string(), r#"invalid quota "-5/s": a number cannot be negative"#);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    what: &'static str,
    input: String,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Empty,
    TooLong(usize),
    Expected { wanted: &'static str, found: String },
    Negative,
    Comma,
    PointOrThousands,
    TooManyDigits,
    NotWhole(&'static str),
    UnknownUnit(String),
    Months,
    KiloOrKibi,
    BitsOrBytes,
    Bits,
    InexactPeriod,
    BurstInWindow,
    Range(ConfigError),
    RangeOnceWhole(ConfigError),
}

impl ParseError {
    pub(super) fn new(what: &'static str, input: &str, cause: Cause) -> Self {
        let input = match cause {
            Cause::TooLong(_) => input.chars().take(EXCERPT_CHARS).chain("...".chars()).collect(),
            _ => input.into(),
        };
        Self { what, input, cause }
    }
}

impl Cause {
    pub(super) fn expected(wanted: &'static str, found: &str) -> Self {
        Self::Expected { wanted, found: found.into() }
    }
}

impl From<ConfigError> for Cause {
    fn from(error: ConfigError) -> Self {
        Self::Range(error)
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid {} {:?}: {}", self.what, self.input, self.cause)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("it is empty"),
            Self::TooLong(bytes) => {
                write!(f, "it is too long: {bytes} bytes, but must be at most {MAX_BYTES}")
            }
            Self::Expected { wanted, found } if found.is_empty() => {
                write!(f, "{wanted} is missing")
            }
            Self::Expected { wanted, found } => write!(f, "expected {wanted} but found {found:?}"),
            Self::Negative => f.write_str("a number cannot be negative"),
            Self::Comma => f.write_str(
                "a comma in a number is ambiguous; write thousands as 1_000 and decimals as 1.5",
            ),
            Self::PointOrThousands => f.write_str(
                "a point before three digits is ambiguous; \
                 write thousands as 1_000, or add a zero to the decimals",
            ),
            Self::TooManyDigits => f.write_str("a number is too large or has too many decimals"),
            Self::NotWhole(name) => write!(f, "{name} must be a whole number"),
            Self::UnknownUnit(unit) => {
                write!(f, "unknown time unit {unit:?}; use ns, us, ms, s, min, h, d, w or y")
            }
            Self::Months => {
                f.write_str("the length of a month is ambiguous; write days, as in 30d")
            }
            Self::KiloOrKibi => {
                f.write_str("KB is ambiguous; write kB for 1000 bytes or KiB for 1024")
            }
            Self::BitsOrBytes => f.write_str(
                "a small b is ambiguous, as it may mean bits; write bytes as B, kB, MB or MiB",
            ),
            Self::Bits => {
                f.write_str("a permit is a byte, not a bit; divide by 8, and write B, kB or MB")
            }
            Self::InexactPeriod => f.write_str("the period is too long or too finely divided"),
            Self::BurstInWindow => f.write_str("a window has no burst"),
            Self::Range(error) => error.fmt(f),
            Self::RangeOnceWhole(error) => {
                write!(f, "scaled up to whole permits, {error}; use fewer decimals")
            }
        }
    }
}

impl core::error::Error for ParseError {}
