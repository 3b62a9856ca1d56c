use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll, ready};
use std::boxed::Box;

use http::{Request, Response};
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_service::Service;

use super::layer::LimitReqLayer;

/// A service behind a [`LimitReqLayer`]. It is ready when the service inside is.
///
/// A request that is delayed or rejected gives back what `poll_ready` reserved for it, so one
/// client's backlog holds no slot of a concurrency limit inside. After a delay, a clone of the
/// service is made ready and called.
///
/// # Panics
/// If a request is delayed outside a tokio runtime with timers.
#[derive(Clone, Debug)]
pub struct LimitReqService<S> {
    inner: S,
    layer: LimitReqLayer,
}

pin_project! {
    /// The response of a [`LimitReqService`].
    ///
    /// # Cancel safety
    /// If it is dropped during its delay, the request never reaches the service inside. As in nginx,
    /// it still counts against its key.
    pub struct ResponseFuture<S: Service<R>, R> {
        #[pin]
        stage: Stage<S, R>,
    }
}

pin_project! {
    #[project = StageProjection]
    enum Stage<S: Service<R>, R> {
        // Boxed, so that the requests that go at once carry no timer.
        Delayed { held: Pin<Box<Held<S, R>>> },
        Called { #[pin] future: S::Future },
        Refused { response: Option<S::Response> },
    }
}

pin_project! {
    struct Held<S, R> {
        #[pin]
        delay: Sleep,
        service: S,
        request: Option<R>,
    }
}

impl<S> LimitReqService<S> {
    pub(super) fn new(inner: S, layer: LimitReqLayer) -> Self {
        Self { inner, layer }
    }
}

impl<S, In, Out> Service<Request<In>> for LimitReqService<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    Out: Default,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = ResponseFuture<S, Request<In>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let stage = match self.layer.admit(&head) {
            Ok(delay) if delay.is_zero() => {
                let future = self.inner.call(Request::from_parts(head, body));
                return ResponseFuture { stage: Stage::Called { future } };
            }
            Ok(delay) => {
                let request = Some(Request::from_parts(head, body));
                let held = Held { delay: sleep(delay), service: self.inner.clone(), request };
                Stage::Delayed { held: Box::pin(held) }
            }
            Err(refusal) => Stage::Refused { response: Some(refusal.response_to(&head)) },
        };
        // A clone has reserved nothing, and dropping the original gives back what it had.
        self.inner = self.inner.clone();
        ResponseFuture { stage }
    }
}

impl<S: Service<R>, R> Future for ResponseFuture<S, R> {
    type Output = Result<S::Response, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        const FINISHED: &str = "polled after it had finished";
        let mut stage = self.project().stage;
        loop {
            match stage.as_mut().project() {
                StageProjection::Delayed { held } => {
                    let held = held.as_mut().project();
                    ready!(held.delay.poll(cx));
                    ready!(held.service.poll_ready(cx))?;
                    let future = held.service.call(held.request.take().expect(FINISHED));
                    stage.set(Stage::Called { future });
                }
                StageProjection::Called { future } => return future.poll(cx),
                StageProjection::Refused { response } => {
                    return Poll::Ready(Ok(response.take().expect(FINISHED)));
                }
            }
        }
    }
}

impl<S: Service<R>, R> fmt::Debug for ResponseFuture<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
