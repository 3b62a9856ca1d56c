//! The leaky bucket: many senders and one receiver, paced by any [`Limit`].
//!
//! A limiter refuses what is too much; a queue holds it and lets it out at the limit's pace. The
//! capacity is exact, a sender suspended in mid-send holds up nobody's items, and an item that does
//! not leave is handed back to one end or the other.
//!
//! ```
//! use std::time::Duration;
//! use penstock::queue::{self, TryRecvError};
//! use penstock::{Quota, Timestamp, TokenBucket};
//!
//! let (sender, mut receiver) = queue::bounded(64, TokenBucket::new(Quota::per_second(1)));
//! let start = Timestamp::ZERO;
//! sender.try_send("first")?;
//! sender.with_deadline(start + Duration::from_millis(500)).try_send("second")?;
//!
//! assert_eq!(receiver.try_recv_at(start), Ok("first"));
//! assert!(matches!(receiver.try_recv_at(start), Err(TryRecvError::Limited(_))));
//! let later = start + Duration::from_secs(1);
//! assert_eq!(receiver.try_recv_at(later), Err(TryRecvError::Expired("second")));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backlog;
#[cfg(feature = "std")]
mod blocking;
mod cell;
mod error;
mod lane;
mod receiver;
mod ring;
mod sender;
mod shared;
#[cfg(feature = "tokio")]
mod tasks;

pub use error::{RecvError, SendError, TryRecvError, TrySendError};
use lane::Lane;
pub use receiver::Receiver;
pub use sender::{SendWith, Sender};
use shared::Shared;

use crate::config_error::{ConfigError, or_panic};
use crate::limit::Limit;
use crate::sync::Arc;
use crate::time::Timestamp;

const MAX_CAPACITY: usize = 1 << 24;

struct Entry<T> {
    item: T,
    terms: Terms,
}

#[derive(Clone, Copy)]
struct Terms {
    cost: u64,
    deadline: Option<Timestamp>,
}

/// A queue that holds exactly `capacity` items, and lets them out as `limit` allows.
///
/// # Panics
/// If `capacity` is zero or above 16,777,216.
#[track_caller]
pub fn bounded<T, L: Limit>(capacity: usize, limit: L) -> (Sender<T>, Receiver<T, L>) {
    or_panic(try_bounded(capacity, limit))
}

/// [`bounded`] for sizes from configuration.
///
/// # Errors
/// If `capacity` is zero or above 16,777,216.
pub fn try_bounded<T, L: Limit>(
    capacity: usize,
    limit: L,
) -> Result<(Sender<T>, Receiver<T, L>), ConfigError> {
    ConfigError::check_size("capacity", capacity, MAX_CAPACITY)?;
    let shared = Arc::new(Shared::new());
    let (sender, lane) = open_lane(capacity, &shared, false);
    Ok((sender, Receiver::new(lane, None, shared, limit)))
}

/// [`bounded`] with a second lane, whose items go first and have their own capacity.
///
/// It returns the plain sender, the urgent sender and the receiver. Both lanes share the limit,
/// so an urgent item cannot use what a [`Headroom`](crate::Headroom) in that limit keeps back.
///
/// # Panics
/// If either capacity is zero or above 16,777,216.
#[track_caller]
pub fn bounded_with_urgent<T, L: Limit>(
    capacity: usize,
    urgent_capacity: usize,
    limit: L,
) -> (Sender<T>, Sender<T>, Receiver<T, L>) {
    or_panic(try_bounded_with_urgent(capacity, urgent_capacity, limit))
}

/// [`bounded_with_urgent`] for sizes from configuration.
///
/// # Errors
/// If either capacity is zero or above 16,777,216.
#[expect(clippy::type_complexity, reason = "the three ends read best spelled out")]
pub fn try_bounded_with_urgent<T, L: Limit>(
    capacity: usize,
    urgent_capacity: usize,
    limit: L,
) -> Result<(Sender<T>, Sender<T>, Receiver<T, L>), ConfigError> {
    ConfigError::check_size("capacity", capacity, MAX_CAPACITY)?;
    ConfigError::check_size("urgent capacity", urgent_capacity, MAX_CAPACITY)?;
    let shared = Arc::new(Shared::new());
    let (sender, lane) = open_lane(capacity, &shared, false);
    let (urgent_sender, urgent_lane) = open_lane(urgent_capacity, &shared, true);
    Ok((sender, urgent_sender, Receiver::new(lane, Some(urgent_lane), shared, limit)))
}

fn open_lane<T>(capacity: usize, shared: &Arc<Shared>, urgent: bool) -> (Sender<T>, Lane<T>) {
    let (producer, consumer) = ring::new(capacity);
    let lane = Lane::new(consumer, shared.on_room[usize::from(urgent)].clone());
    (Sender::new(producer, shared.clone(), urgent), lane)
}
