//! Sending and receiving that block the thread.

use std::time::{Duration, Instant};

use super::{Receiver, RecvError, SendError, SendWith, Sender, TryRecvError, TrySendError};
use crate::limit::Limit;
use crate::sync::{Signal, park_timeout, spin_briefly, this_thread};
use crate::time::Timestamp;

impl<T> Sender<T> {
    /// Queues `item`, and blocks while the queue is full. Blocked senders keep no order.
    ///
    /// # Errors
    /// The item comes back if the queue is closed.
    pub fn send(&self, item: T) -> Result<(), SendError<T>> {
        self.with_cost(1).send(item)
    }

    /// [`send`](Sender::send), for at most `timeout` of real time.
    ///
    /// # Errors
    /// The item comes back if the queue is closed, or is still full.
    pub fn send_timeout(&self, item: T, timeout: Duration) -> Result<(), TrySendError<T>> {
        self.with_cost(1).send_timeout(item, timeout)
    }

    pub(super) fn on_room(&self) -> &Signal {
        &self.shared.on_room[usize::from(self.urgent)]
    }
}

impl<T> SendWith<'_, T> {
    /// See [`Sender::send`].
    ///
    /// # Errors
    /// The item comes back if the queue is closed.
    pub fn send(&self, item: T) -> Result<(), SendError<T>> {
        let mut unsent = Some(item);
        let mut poll = || self.offer(&mut unsent);
        spin_briefly(&mut poll).unwrap_or_else(|| self.sender.on_room().wait_for(poll))
    }

    /// One try of a send that waits. While the queue is full, the item stays in `unsent`.
    pub(super) fn offer(&self, unsent: &mut Option<T>) -> Option<Result<(), SendError<T>>> {
        match self.try_send(unsent.take()?) {
            Ok(()) => Some(Ok(())),
            Err(TrySendError::Closed(item)) => Some(Err(SendError(item))),
            Err(TrySendError::Full(item)) => {
                *unsent = Some(item);
                None
            }
        }
    }

    /// See [`Sender::send_timeout`].
    ///
    /// # Errors
    /// The item comes back if the queue is closed, or is still full.
    pub fn send_timeout(&self, item: T, timeout: Duration) -> Result<(), TrySendError<T>> {
        let mut item = match self.try_send(item) {
            Err(TrySendError::Full(item)) => item,
            outcome => return outcome,
        };
        let start = Instant::now();
        let _listener = self.sender.on_room().listen(&this_thread());
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            item = match self.try_send(item) {
                Err(TrySendError::Full(item)) if !left.is_zero() => item,
                outcome => return outcome,
            };
            park_timeout(left);
        }
    }
}

impl<T, L: Limit> Receiver<T, L> {
    /// Blocks until an item may leave. On an empty queue it sleeps in the kernel.
    ///
    /// A sleep ends a little late, so a bucket needs a burst above one to keep its full rate.
    ///
    /// # Errors
    /// To hand back an item that will never leave, or if the queue is closed and empty.
    pub fn recv(&mut self) -> Result<T, RecvError<T>> {
        loop {
            if spin_briefly(|| self.has_news().then_some(())).is_none() {
                self.shared.clone().on_item.wait_for(|| self.has_news().then_some(()));
            }
            match self.recv_or_sleep(self.limit().now(), Timestamp::from_nanos(u64::MAX)) {
                Ok(item) => return Ok(item),
                Err(error) => error.into_final().map_or(Ok(()), Err)?,
            }
        }
    }

    /// [`recv`](Receiver::recv), for at most `timeout` on the limit's clock.
    ///
    /// # Errors
    /// As [`recv`](Receiver::recv); and `Empty` or `Limited` when the time is up.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<T, TryRecvError<T>> {
        let mut now = self.limit().now();
        let deadline = now + timeout;
        loop {
            match self.recv_or_sleep(now, deadline) {
                Err(TryRecvError::Empty) if now < deadline => self.sleep_until_news(deadline),
                Err(TryRecvError::Limited(_)) if now < deadline => {}
                outcome => return outcome,
            }
            now = self.limit().now();
        }
    }

    /// Tries once. If permits are short, it sleeps until trying again may help before it says so.
    fn recv_or_sleep(&mut self, now: Timestamp, latest: Timestamp) -> Result<T, TryRecvError<T>> {
        let had_urgent_item = self.has_urgent_item();
        let outcome = self.try_recv_at(now);
        if let Err(TryRecvError::Limited(denied)) = &outcome
            && now < latest
        {
            let due = now + denied.retry_after().unwrap_or_default();
            let wake_at = self.before_deadlines(due.min(latest));
            let shared = self.shared.clone();
            shared.plan_to_wake_at(wake_at);
            let _listener = shared.on_priority.listen(&this_thread());
            let overtaken = self.has_urgent_item() != had_urgent_item;
            if now < wake_at && !overtaken && self.before_deadlines(wake_at) == wake_at {
                self.limit().park_on_clock(wake_at);
            }
        }
        outcome
    }

    fn sleep_until_news(&mut self, deadline: Timestamp) {
        let shared = self.shared.clone();
        let _listener = shared.on_item.listen(&this_thread());
        if !self.has_news() {
            self.limit().park_on_clock(deadline);
        }
    }

    /// Whether an item has come, or none ever will.
    pub(super) fn has_news(&mut self) -> bool {
        !matches!(self.find_item(), Err(TryRecvError::Empty))
    }

    /// `time`, or the deadline of an item if that is sooner.
    pub(super) fn before_deadlines(&mut self, time: Timestamp) -> Timestamp {
        if !self.shared.has_deadlines() {
            return time;
        }
        self.lanes().filter_map(|lane| lane.soonest_deadline()).fold(time, Timestamp::min)
    }
}
