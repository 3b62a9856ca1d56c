use std::time::Duration;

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

/// One window, as `history.lua` returns it.
pub(super) type Row = (u64, u64, u64, u64, bool);

impl WindowCounts {
    pub(super) fn from_row((opens, closes, granted, offered, open): Row) -> Self {
        let [opens, closes] = [opens, closes].map(|at| Timestamp::ZERO + Duration::from_micros(at));
        Self { opens, closes, granted, offered, open }
    }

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
