//! Stops, pauses and bans: what keeps a limit from granting, whatever its count says.

use std::fmt;
use std::time::Duration;

use penstock::{Control, Reason, Timestamp};

use crate::report::brief;

/// When a pause or a ban of `duration` ends. One that ended past the horizon would have no retry
/// time, and waiters would give up instead of waiting for the operator to lift it.
pub fn end_after(now: Timestamp, duration: Duration) -> Timestamp {
    (now + duration).min(Timestamp::HORIZON)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Stop,
    Pause,
    Ban,
}

/// The hold that a limit's refusals name. A stop or a ban hides a pause that lies beneath it.
#[derive(Clone, Copy)]
pub struct Hold {
    pub kind: Kind,
    /// `None` if it lasts until somebody lifts it.
    pub time_left: Option<Duration>,
}

impl Hold {
    pub fn on(limit: &dyn Control) -> Option<Self> {
        let now = limit.now();
        let kind = match limit.check_at(1, now).err()?.reason() {
            Reason::Closed => Kind::Stop,
            Reason::Paused => Kind::Pause,
            Reason::Banned => Kind::Ban,
            _ => return None,
        };
        let time_left = limit.usage_at(now).paused_for();
        Some(Self { kind, time_left: (now + time_left < Timestamp::HORIZON).then_some(time_left) })
    }

    pub fn label(self) -> &'static str {
        match self.kind {
            Kind::Stop => "stopped",
            Kind::Pause => "paused",
            Kind::Ban => "banned",
        }
    }

    pub fn length(self) -> String {
        match (self.kind, self.time_left) {
            (Kind::Stop, _) => "until resumed".into(),
            (_, None) => "until lifted".into(),
            (_, Some(time)) => format!("for {}", brief(time)),
        }
    }

    /// The command that ends it.
    pub fn remedy(self) -> &'static str {
        match self.kind {
            Kind::Stop => "`penstock resume`",
            Kind::Pause => "`penstock resume --all`",
            Kind::Ban => "`penstock unban`",
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.label(), self.length())
    }
}
