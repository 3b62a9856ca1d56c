//! A cap on requests in flight, whose place goes with the response's body.

use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll, ready};
use std::sync::Arc;

use http::Response;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::denied::Denied;
use crate::limiter::{Bulkhead, OwnedGuard};
use crate::time::SystemClock;

pub(super) type Polled<B, E> = Poll<Result<Response<B>, E>>;

/// A layer's cap on requests in flight: `()` for none, or the `Arc<Bulkhead>` of
/// [`with_bulkhead`](super::RateLimitLayer::with_bulkhead).
///
/// It is sealed. Name it in code that is generic over a [`RateLimitLayer`](super::RateLimitLayer).
pub trait InFlightCap: Clone + Sealed {
    /// What a response's body `B` becomes: `B` itself, or an [`InFlightBody`].
    type Body<B>;

    #[doc(hidden)]
    type Place;

    #[doc(hidden)]
    fn try_enter(&self) -> Result<Self::Place, Denied>;

    /// Moves the place to the body of a response that is ready. An error frees it.
    #[doc(hidden)]
    fn attach<B, E>(
        polled: Polled<B, E>,
        place: &mut Option<Self::Place>,
    ) -> Polled<Self::Body<B>, E>;
}

pub trait Sealed {}

impl Sealed for () {}

impl<C> Sealed for Arc<Bulkhead<C>> {}

impl InFlightCap for () {
    type Place = ();
    type Body<B> = B;

    #[inline]
    fn try_enter(&self) -> Result<(), Denied> {
        Ok(())
    }

    #[inline]
    fn attach<B, E>(polled: Polled<B, E>, _: &mut Option<()>) -> Polled<B, E> {
        polled
    }
}

impl<C> InFlightCap for Arc<Bulkhead<C>> {
    type Place = OwnedGuard<C>;
    type Body<B> = InFlightBody<B, C>;

    #[inline]
    fn try_enter(&self) -> Result<OwnedGuard<C>, Denied> {
        self.try_enter_owned()
    }

    #[inline]
    fn attach<B, E>(
        polled: Polled<B, E>,
        place: &mut Option<OwnedGuard<C>>,
    ) -> Polled<InFlightBody<B, C>, E> {
        let (outcome, place) = (ready!(polled), place.take());
        Poll::Ready(outcome.map(|response| response.map(|body| InFlightBody { body, place })))
    }
}

pin_project! {
    /// A response's body that holds a place in a [`Bulkhead`] until it ends, fails or is dropped.
    pub struct InFlightBody<B, C = SystemClock> {
        #[pin]
        body: B,
        place: Option<OwnedGuard<C>>,
    }
}

impl<B: Body, C> Body for InFlightBody<B, C> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let frame = ready!(this.body.as_mut().poll_frame(cx));
        let is_data = matches!(&frame, Some(Ok(frame)) if frame.is_data());
        // Nothing follows trailers, and a server need not poll again after the last data.
        if !is_data || this.body.is_end_stream() {
            *this.place = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// For an outer layer that makes responses of its own.
impl<B: Default, C> Default for InFlightBody<B, C> {
    fn default() -> Self {
        Self { body: B::default(), place: None }
    }
}

impl<B: fmt::Debug, C> fmt::Debug for InFlightBody<B, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlightBody").field("body", &self.body).finish_non_exhaustive()
    }
}
