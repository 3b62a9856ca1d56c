use core::fmt;

use super::ring::{Producer, Refusal};
use super::shared::Shared;
use super::{Entry, Terms, TrySendError};
use crate::sync::Arc;
use crate::time::Timestamp;

/// The sending end of a queue. Clone it for each thread; dropping the last one closes the queue.
///
/// One sender's items leave in the order sent. All that a thread did before sending an item is
/// visible to the thread that receives it.
pub struct Sender<T> {
    ring: Producer<Entry<T>>,
    pub(super) shared: Arc<Shared>,
    pub(super) urgent: bool,
}

/// A [`Sender`] that gives its items a cost or a deadline.
#[must_use = "nothing is sent until an item is given"]
pub struct SendWith<'a, T> {
    pub(super) sender: &'a Sender<T>,
    terms: Terms,
}

impl<T> Sender<T> {
    pub(super) fn new(ring: Producer<Entry<T>>, shared: Arc<Shared>, urgent: bool) -> Self {
        shared.add_sender();
        Self { ring, shared, urgent }
    }

    /// Queues `item`, at a cost of one permit.
    ///
    /// # Errors
    /// The item comes back if the queue is full or closed.
    #[inline]
    pub fn try_send(&self, item: T) -> Result<(), TrySendError<T>> {
        self.with_cost(1).try_send(item)
    }

    /// Sends items that take `cost` permits each.
    #[inline]
    pub fn with_cost(&self, cost: u64) -> SendWith<'_, T> {
        SendWith { sender: self, terms: Terms { cost, deadline: None } }
    }

    /// Sends items that must leave before `deadline`, on the limit's clock.
    ///
    /// From then on the receiver gets such an item back as expired, wherever it stands in line, and
    /// it costs nothing.
    #[inline]
    pub fn with_deadline(&self, deadline: Timestamp) -> SendWith<'_, T> {
        self.with_cost(1).with_deadline(deadline)
    }

    /// Closes the queue for every sender. The receiver still gets the items that are in it.
    pub fn close(&self) {
        self.shared.close();
    }

    /// Whether either end has closed the queue.
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed()
    }

    /// The most items that this sender's lane holds.
    pub fn capacity(&self) -> usize {
        self.ring.capacity()
    }
}

impl<T> SendWith<'_, T> {
    /// See [`Sender::with_cost`].
    #[inline]
    pub fn with_cost(self, cost: u64) -> Self {
        Self { terms: Terms { cost, ..self.terms }, ..self }
    }

    /// See [`Sender::with_deadline`].
    #[inline]
    pub fn with_deadline(self, deadline: Timestamp) -> Self {
        Self { terms: Terms { deadline: Some(deadline), ..self.terms }, ..self }
    }

    /// Queues `item`.
    ///
    /// # Errors
    /// The item comes back if the queue is full or closed.
    #[inline]
    pub fn try_send(&self, item: T) -> Result<(), TrySendError<T>> {
        let Sender { ring, shared, urgent } = self.sender;
        if shared.is_closed() {
            return Err(TrySendError::Closed(item));
        }
        ring.push(Entry { item, terms: self.terms }).map_err(|(entry, refusal)| match refusal {
            Refusal::Full => TrySendError::Full(entry.item),
            Refusal::Sealed => TrySendError::Closed(entry.item),
        })?;
        shared.announce(self.terms, *urgent);
        Ok(())
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self::new(self.ring.clone(), self.shared.clone(), self.urgent)
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.shared.remove_sender();
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("capacity", &self.capacity())
            .field("urgent", &self.urgent)
            .field("closed", &self.is_closed())
            .finish()
    }
}

impl<T> fmt::Debug for SendWith<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendWith")
            .field("cost", &self.terms.cost)
            .field("deadline", &self.terms.deadline)
            .finish_non_exhaustive()
    }
}
