//! Sending and receiving in async tasks.

use core::future::{pending, poll_fn};
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;
use std::boxed::Box;

use futures_core::Stream;

use super::{Receiver, RecvError, SendError, SendWith, Sender, TryRecvError};
use crate::limit::Limit;
use crate::time::Timestamp;
use crate::wait::doze;

/// What wakes a receiver's task, until it is dropped: a listener, and perhaps a timer.
///
/// It is a future so that it can own the shared state that its listener borrows.
pub(super) type Alarm = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

impl<T> Sender<T> {
    /// Queues `item`, and waits while the queue is full. It needs no timer.
    ///
    /// Waiting tasks keep their order, but a send that finds room goes at once.
    ///
    /// # Errors
    /// The item comes back if the queue is closed.
    ///
    /// # Cancel safety
    /// A dropped future has not queued its item, and drops it. Room that was freed for it goes to
    /// the next sender. One that is kept but no longer polled holds up the tasks behind it.
    pub async fn send_async(&self, item: T) -> Result<(), SendError<T>> {
        self.with_cost(1).send_async(item).await
    }
}

impl<T> SendWith<'_, T> {
    /// See [`Sender::send_async`].
    ///
    /// # Errors
    /// The item comes back if the queue is closed.
    ///
    /// # Cancel safety
    /// A dropped future has not queued its item, and drops it.
    pub async fn send_async(&self, item: T) -> Result<(), SendError<T>> {
        let mut unsent = Some(item);
        let mut look = || self.offer(&mut unsent);
        if let Some(outcome) = look() {
            return outcome;
        }
        let line = &self.sender.shared.sending_tasks[usize::from(self.sender.urgent)];
        line.wait_for(self.sender.on_room(), look).await
    }
}

impl<T, L: Limit> Receiver<T, L> {
    /// Waits until an item may leave. On an empty queue it sets no timer.
    ///
    /// # Errors
    /// To hand back an item that will never leave, or if the queue is closed and empty.
    ///
    /// # Cancel safety
    /// An item and its permits are taken in the poll that returns it. A dropped future has taken
    /// neither.
    ///
    /// # Panics
    /// If it must wait for permits outside a tokio runtime with timers.
    pub async fn recv_async(&mut self) -> Result<T, RecvError<T>> {
        /// Senders pay for a wake-up on every item while an alarm is set.
        struct Disarm<'a, T, L>(&'a mut Receiver<T, L>);

        impl<T, L> Drop for Disarm<'_, T, L> {
            fn drop(&mut self) {
                self.0.alarm = None;
            }
        }

        let receiver = Disarm(self);
        poll_fn(|cx| receiver.0.poll_recv(cx)).await
    }

    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<T, RecvError<T>>> {
        self.alarm = None;
        let had_urgent_item = self.has_urgent_item();
        let now = self.limit().now();
        let may_sleep = match self.try_recv_at(now) {
            Ok(item) => return Poll::Ready(Ok(item)),
            Err(TryRecvError::Limited(denied)) => {
                let wait = denied.retry_after().unwrap_or_default();
                self.listen_for_permits(now, wait, cx) && self.has_urgent_item() == had_urgent_item
            }
            Err(error) => match error.into_final() {
                Some(error) => return Poll::Ready(Err(error)),
                None => self.listen_for_news(cx),
            },
        };
        if !may_sleep {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Tells whether there is still none, now that the task would hear of it.
    fn listen_for_news(&mut self, cx: &mut Context<'_>) -> bool {
        let (shared, waker) = (self.shared.clone(), cx.waker().clone());
        let alarm = async move {
            let _listener = shared.on_item.listen(&waker);
            pending().await
        };
        self.set_alarm(Box::pin(alarm), cx) && !self.has_news()
    }

    /// Tells whether the timer is early enough for every deadline that the task would not hear of.
    fn listen_for_permits(&mut self, now: Timestamp, wait: Duration, cx: &mut Context<'_>) -> bool {
        let wake_at = self.before_deadlines(now + wait);
        self.shared.plan_to_wake_at(wake_at);
        let (shared, waker) = (self.shared.clone(), cx.waker().clone());
        let alarm = async move {
            let _listener = shared.on_priority.listen(&waker);
            doze(wake_at.saturating_duration_since(now)).await;
        };
        self.set_alarm(Box::pin(alarm), cx) && self.before_deadlines(wake_at) == wake_at
    }

    /// Tells whether it has yet to ring.
    fn set_alarm(&mut self, alarm: Alarm, cx: &mut Context<'_>) -> bool {
        self.alarm.insert(alarm).as_mut().poll(cx).is_pending()
    }
}

/// Yields what [`recv_async`](Receiver::recv_async) returns, and is as safe to cancel.
///
/// An `Err` hands back an expired or rejected item. The stream ends when the queue is closed and
/// empty.
impl<T, L: Limit> Stream for Receiver<T, L> {
    type Item = Result<T, RecvError<T>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let outcome = self.get_mut().poll_recv(cx);
        outcome.map(|outcome| (!matches!(outcome, Err(RecvError::Closed))).then_some(outcome))
    }
}

// Neither an item nor the limit is ever pinned.
impl<T, L> Unpin for Receiver<T, L> {}
