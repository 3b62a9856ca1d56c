//! The command line.

use std::ffi::OsString;
use std::num::ParseIntError;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser};
use penstock::Rule;

/// Operate a rate limit that the processes of this machine share through a file.
#[derive(Parser)]
#[command(version, after_help = RULES)]
pub enum Command {
    /// Make a limit's file. No other command does
    #[command(after_help = RULES)]
    Create(Create),
    /// Print the rule, what is used, and any stop, pause or ban
    Show {
        #[command(flatten)]
        target: Target,
        /// Print one JSON object, with times in seconds
        #[arg(long)]
        json: bool,
    },
    /// Draw a live bar of what is used, until interrupted
    Watch(Target),
    /// Change the rule while processes call. What is used carries over
    #[command(after_help = RULES)]
    Set {
        /// The limit's file
        file: PathBuf,
        /// A rule of the same algorithm as the file's
        rule: Rule,
        /// In a table, the tier to change, from 0
        #[arg(long)]
        tier: Option<usize>,
    },
    /// Forget what is used, and end a pause. A stop or a ban stays
    Reset(Target),
    /// Stop a limit until `resume`, or pause a limit or a key for a time. No pause shortens another
    Pause {
        #[command(flatten)]
        target: Target,
        /// Such as 30s or "1h 30min". Without it, the limit is stopped
        #[arg(value_parser = duration)]
        duration: Option<Duration>,
    },
    /// End a stop. A pause for a time, such as one that a venue asked for, stays
    Resume {
        #[command(flatten)]
        target: Target,
        /// End a pause for a time too
        #[arg(long)]
        all: bool,
    },
    /// Take permits. Exits with 0 if they are granted, 1 if refused, and 2 on an error
    Take {
        #[command(flatten)]
        target: Target,
        /// How many permits
        #[arg(default_value_t = 1)]
        n: u64,
        /// Wait for them, unless waiting cannot help
        #[arg(long)]
        wait: bool,
    },
    /// Refuse a table's key for a time. No ban shortens another
    Ban {
        /// The table's file
        file: PathBuf,
        /// The key, byte for byte
        key: OsString,
        /// Such as 30s or "1h 30min"
        #[arg(value_parser = duration)]
        duration: Duration,
    },
    /// Lift a key's ban
    Unban {
        /// The table's file
        file: PathBuf,
        /// The key, byte for byte
        key: OsString,
    },
}

const RULES: &str = r#"Rules:
  "100/s burst 20"     a token bucket
  "5/2s fixed"         a window that opens at its first call
  "6000/min aligned"   windows with an edge at each whole period of Unix time
  "50/10s sliding"     at most 50 in any 10 s"#;

#[derive(Args)]
pub struct Create {
    /// Where the file is to be
    pub file: PathBuf,
    /// The rule, in quotes if it has spaces. For a table, one for each tier, none of them sliding
    #[arg(required = true, value_name = "RULE")]
    pub rules: Vec<Rule>,
    /// Make a table, with a limit for each of this many keys
    #[arg(long, value_name = "N", conflicts_with = "max_limit")]
    pub keys: Option<usize>,
    /// The file's permissions, in octal [default: 600]
    #[arg(long, value_parser = octal)]
    pub mode: Option<u32>,
    /// The most that a sliding window's limit can later be raised to
    #[arg(long, value_name = "N")]
    pub max_limit: Option<u64>,
}

#[derive(Args)]
pub struct Target {
    /// The limit's file
    pub file: PathBuf,
    /// In a table, the key, byte for byte
    #[arg(long)]
    pub key: Option<OsString>,
    /// The key's tier [default: 0]
    #[arg(long, requires = "key")]
    pub tier: Option<usize>,
}

fn octal(text: &str) -> Result<u32, ParseIntError> {
    u32::from_str_radix(text, 8)
}

fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(&text.trim().to_lowercase())
}
