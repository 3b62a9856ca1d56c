use core::{fmt, iter};

use super::lane::Lane;
use super::shared::Shared;
use super::{RecvError, TryRecvError};
use crate::limit::Limit;
use crate::sync::Arc;
use crate::time::Timestamp;

/// The receiving end of a queue, which lets items out as its limit allows.
///
/// Dropping it closes the queue and drops the items left; [`drain`](Receiver::drain) gets them first.
pub struct Receiver<T, L> {
    plain: Lane<T>,
    urgent: Option<Lane<T>>,
    pub(super) shared: Arc<Shared>,
    limit: L,
    #[cfg(feature = "tokio")]
    pub(super) alarm: Option<super::tasks::Alarm>,
}

impl<T, L: Limit> Receiver<T, L> {
    /// Takes the next item and its permits. Polling an empty queue costs no permit.
    ///
    /// A lane hands back its expired items first. Once as many as its capacity have overtaken its
    /// first item, that one leaves as soon as it has its permits. An urgent item that has its
    /// permits waits for no plain item, expired or not.
    ///
    /// # Errors
    /// If there is no item or too few permits; or to hand back an item that will never leave.
    #[inline]
    pub fn try_recv(&mut self) -> Result<T, TryRecvError<T>> {
        self.find_item()?;
        self.try_recv_at(self.limit.now())
    }

    /// [`try_recv`](Receiver::try_recv) at `now`.
    ///
    /// # Errors
    /// If there is no item or too few permits; or to hand back an item that will never leave.
    #[inline]
    pub fn try_recv_at(&mut self, now: Timestamp) -> Result<T, TryRecvError<T>> {
        self.find_item()?;
        let has_deadlines = self.shared.has_deadlines();
        let urgent = self.urgent.as_mut().and_then(|lane| Some((lane.front()?, lane)));
        let next = urgent.or_else(|| Some((self.plain.front()?, &mut self.plain)));
        let (terms, lane) = next.ok_or(TryRecvError::Empty)?;
        if has_deadlines
            && !lane.is_starved()
            && let Some(item) = lane.pop_expired(now)
        {
            return Err(TryRecvError::Expired(item));
        }
        // An item can be seen before its sender has told of its deadline.
        if terms.deadline.is_some_and(|deadline| deadline <= now) {
            return Err(lane.pop().map_or(TryRecvError::Empty, TryRecvError::Expired));
        }
        // The permits come before the pop, so that neither a permit nor an item is lost.
        match self.limit.try_acquire_at(terms.cost, now) {
            Ok(()) => lane.pop().ok_or(TryRecvError::Empty),
            Err(denied) if denied.retry_after().is_some() => {
                // Expired items give way only to an item that can leave.
                if has_deadlines
                    && let Some(item) = self.lanes().find_map(|lane| lane.pop_expired(now))
                {
                    return Err(TryRecvError::Expired(item));
                }
                Err(TryRecvError::Limited(denied))
            }
            Err(denied) => Err(lane
                .pop()
                .map_or(TryRecvError::Empty, |item| TryRecvError::Rejected(item, denied))),
        }
    }

    /// The items that may leave now, with one clock read, up to the queue's capacity.
    ///
    /// Each item and its permits are taken as the iterator gets to it, so stopping early loses
    /// nothing. An `Err` hands back an expired or rejected item.
    #[inline]
    pub fn try_recv_batch(&mut self) -> impl Iterator<Item = Result<T, RecvError<T>>> {
        self.try_recv_batch_at(self.limit.now())
    }

    /// [`try_recv_batch`](Receiver::try_recv_batch) at `now`.
    #[inline]
    pub fn try_recv_batch_at(
        &mut self,
        now: Timestamp,
    ) -> impl Iterator<Item = Result<T, RecvError<T>>> {
        (0..self.capacity()).map_while(move |_| match self.try_recv_at(now) {
            Ok(item) => Some(Ok(item)),
            Err(TryRecvError::Closed) => None,
            Err(error) => error.into_final().map(Err),
        })
    }
}

impl<T, L> Receiver<T, L> {
    pub(super) fn new(
        plain: Lane<T>,
        urgent: Option<Lane<T>>,
        shared: Arc<Shared>,
        limit: L,
    ) -> Self {
        Self {
            plain,
            urgent,
            shared,
            limit,
            #[cfg(feature = "tokio")]
            alarm: None,
        }
    }

    /// Takes the items in the queue without permits, urgent ones first, expired or not.
    ///
    /// After [`close`](Receiver::close) this gets every item whose send succeeded.
    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        iter::from_fn(|| {
            self.find_item().ok()?;
            self.lanes().find_map(Lane::pop)
        })
    }

    /// Turns senders away from now on. The items in the queue can still be received.
    pub fn close(&self) {
        self.shared.close();
    }

    /// Whether either end has closed the queue. Items may be left in it.
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed()
    }

    /// The limit that paces the queue.
    pub fn limit(&self) -> &L {
        &self.limit
    }

    /// The items in the queue, counting those in mid-send.
    pub fn len(&self) -> usize {
        self.plain.len() + self.urgent.as_ref().map_or(0, Lane::len)
    }

    /// Whether [`len`](Receiver::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The most items that the lanes hold together.
    pub fn capacity(&self) -> usize {
        self.plain.capacity() + self.urgent.as_ref().map_or(0, Lane::capacity)
    }

    /// Succeeds if an item is waiting. If none is and the queue is closed, none can come any more.
    #[inline]
    pub(super) fn find_item(&mut self) -> Result<(), TryRecvError<T>> {
        if self.plain.front().is_some() || self.has_urgent_item() {
            Ok(())
        } else if !self.shared.is_closed() {
            Err(TryRecvError::Empty)
        } else if self.lanes().all(Lane::seal) {
            Err(TryRecvError::Closed)
        } else {
            // Only an item that has just arrived stops a seal.
            Ok(())
        }
    }

    #[inline]
    pub(super) fn has_urgent_item(&mut self) -> bool {
        self.urgent.as_mut().is_some_and(|lane| lane.front().is_some())
    }

    #[inline]
    pub(super) fn lanes(&mut self) -> impl Iterator<Item = &mut Lane<T>> {
        self.urgent.iter_mut().chain([&mut self.plain])
    }
}

impl<T, L> Drop for Receiver<T, L> {
    fn drop(&mut self) {
        /// Carries on if an item's drop panics. What it left would live as long as any sender.
        struct Rest<'a, T, L>(&'a mut Receiver<T, L>);

        impl<T, L> Drop for Rest<'_, T, L> {
            fn drop(&mut self) {
                self.0.drain().for_each(drop);
            }
        }

        self.close();
        Rest(self).0.drain().for_each(drop);
    }
}

impl<T, L> fmt::Debug for Receiver<T, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver")
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .field("closed", &self.is_closed())
            .finish_non_exhaustive()
    }
}
