//! Paying for bytes, in each direction.
//!
//! Blocking and async calls share this code. Each passes in `pay`, which waits for permits in its
//! own way, and a blocking call's is never pending.

use core::ops::Range;
use core::task::{Poll, ready};
use std::io;
use std::vec::Vec;

use crate::denied::{Denied, Reason};
use crate::limit::{Call, DEFAULT_CATCH_UP, Limit, Moment, Settle};
use crate::time::Timestamp;
use crate::wait::Pacer;

/// The most bytes that a connection moves in one turn.
const LARGEST_PIECE: usize = 16 * 1024;

/// Waits for so many permits.
pub(super) trait Pay: FnMut(&mut Pacer, u64) -> Poll<Result<(), Denied>> {}

impl<F: FnMut(&mut Pacer, u64) -> Poll<Result<(), Denied>>> Pay for F {}

#[derive(Default)]
pub(super) struct Inflow {
    pub(super) pacer: Pacer,
    buffer: Vec<u8>,
    /// The part of `buffer` that has been read, and is neither paid for nor handed over.
    unread: Range<usize>,
}

#[derive(Default)]
pub(super) struct Outflow {
    pub(super) pacer: Pacer,
    /// Permits that an earlier write did not use, and could not refund.
    prepaid: usize,
}

impl Inflow {
    pub(super) fn unread(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    /// Gives up to `most` bytes that are paid for. `read` reads from the reader inside.
    pub(super) fn read(
        &mut self,
        limit: &impl Limit,
        most: usize,
        read: impl FnOnce(&mut [u8]) -> Poll<io::Result<usize>>,
        pay: impl Pay,
    ) -> Poll<io::Result<&[u8]>> {
        if self.unread.is_empty() && most > 0 {
            let len = most.min(piece_size(limit));
            self.buffer.resize(len.max(self.buffer.len()), 0);
            self.unread = 0..ready!(read(&mut self.buffer[..len]))?.min(len);
        }
        let paid = ready!(pay_for_piece(&mut self.pacer, limit, most.min(self.unread.len()), pay))?;
        let start = self.unread.start;
        self.unread.start += paid;
        Poll::Ready(Ok(&self.buffer[start..start + paid]))
    }
}

impl Outflow {
    /// Pays for the start of `bytes`, and has `write` pass that to the writer inside.
    pub(super) fn write(
        &mut self,
        limit: &impl Settle,
        bytes: &[u8],
        write: impl FnOnce(&[u8]) -> Poll<io::Result<usize>>,
        pay: impl Pay,
    ) -> Poll<io::Result<usize>> {
        let mut began = None;
        if self.prepaid == 0 && !bytes.is_empty() {
            self.prepaid = ready!(pay_for_piece(&mut self.pacer, limit, bytes.len(), pay))?;
            began = Some(limit.now());
        }
        let outcome = write(&bytes[..self.prepaid.min(bytes.len())]);
        let written = if let Poll::Ready(Ok(written)) = outcome { written } else { 0 };
        self.prepaid = self.prepaid.saturating_sub(written);
        // While a write blocks, a bucket fills again. A refund on top of that would be a second burst.
        let is_recent = |began: Timestamp| limit.now() <= began + DEFAULT_CATCH_UP;
        if written > 0 && limit.plumb_counts_calls() {
            // The call was made, so it must stay counted, and the next write is another.
            self.prepaid = 0;
        } else if self.prepaid > 0 && began.is_some_and(is_recent) {
            limit.refund_at(core::mem::take(&mut self.prepaid) as u64, self.pacer.granted_at());
        }
        outcome
    }
}

/// Pays for some of `len` bytes, and tells for how many. That is zero only if `len` is.
fn pay_for_piece(
    pacer: &mut Pacer,
    limit: &impl Limit,
    len: usize,
    mut pay: impl Pay,
) -> Poll<io::Result<usize>> {
    if len == 0 {
        return Poll::Ready(Ok(0));
    }
    let mut piece = rest_of_window(limit, len.min(piece_size(limit)) as u64);
    loop {
        match ready!(pay(pacer, piece)) {
            Ok(()) => return Poll::Ready(Ok(piece as usize)),
            // The burst was lowered during the wait.
            Err(denied) if denied.reason() == Reason::TooLarge && piece > 1 => piece /= 2,
            Err(denied) => return Poll::Ready(Err(io::Error::other(denied))),
        }
    }
}

/// With half of the burst at most, a bucket still has room to refill while the waiter wakes.
fn piece_size(limit: &impl Limit) -> usize {
    let now = Moment::read(limit);
    let is_too_large = |n: usize| {
        let verdict = limit.plumb_check(Call::new(n as u64, now));
        verdict.is_err_and(|denied| denied.reason() == Reason::TooLarge)
    };
    let mut size = LARGEST_PIECE;
    while size > 1 && is_too_large(2 * size) {
        size /= 2;
    }
    size
}

/// `piece`, or the fewer permits that a window has left, so that it does not close with them unused.
fn rest_of_window(limit: &impl Limit, piece: u64) -> u64 {
    let now = Moment::read(limit);
    let left = limit.plumb_available(now);
    let wait_for =
        |n| limit.plumb_check(Call::new(n, now)).err().map(|denied| denied.retry_after());
    // A bucket gets one more permit sooner than it gets several. A window gets them all at once.
    if 0 < left && left < piece && wait_for(left + 1) == wait_for(piece) { left } else { piece }
}
