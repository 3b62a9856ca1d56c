//! The general layer at work: it acts on a decision, and finishes the response.

use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll};
use std::boxed::Box;
use std::vec::Vec;

use http::request::Parts;
use http::{HeaderName, Request, Response};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::admission::{AskingStores, Decision};
use super::headers::{Fields, Report};
use super::in_flight::{InFlightCap, Polled};
use super::layer::RateLimitLayer;
use super::refusal::Refusal;
use super::respond::Respond;
use super::stage::Stage;

const DRY_RUN: HeaderName = HeaderName::from_static("rate-limit-dry-run");

/// A service behind a [`RateLimitLayer`]. It is ready when the service inside is.
///
/// A request that is refused, or that waits for a store, gives back what `poll_ready` reserved for it.
/// After the store's answer, a clone of the service is made ready and called.
#[derive(Clone)]
pub struct RateLimitService<S, F = (), G = ()> {
    inner: S,
    layer: RateLimitLayer<F, G>,
}

impl<S, F: Clone, G: Clone> Layer<S> for RateLimitLayer<F, G> {
    type Service = RateLimitService<S, F, G>;

    fn layer(&self, inner: S) -> Self::Service {
        RateLimitService { inner, layer: self.clone() }
    }
}

impl<S, F, G, In, Out> Service<Request<In>> for RateLimitService<S, F, G>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    F: Respond<Out>,
    G: InFlightCap,
{
    type Response = Response<G::Body<Out>>;
    type Error = S::Error;
    type Future = RateLimitFuture<S, Request<In>, F, G>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let Some(place) = self.layer.admission.take_shortcut(&request, &self.layer.cap) else {
            return self.decide_and_call(request);
        };
        let pending = Pending { place: Some(place), marks: None };
        RateLimitFuture { stage: Stage::call(&mut self.inner, request), pending, layer: None }
    }
}

impl<S, F, G: InFlightCap> RateLimitService<S, F, G> {
    #[inline(never)]
    fn decide_and_call<In, Out>(
        &mut self,
        request: Request<In>,
    ) -> RateLimitFuture<S, Request<In>, F, G>
    where
        S: Service<Request<In>, Response = Response<Out>> + Clone,
        F: Respond<Out>,
    {
        let Self { inner, layer } = self;
        let RateLimitLayer { admission, cap, .. } = &*layer;
        let (mut head, body) = request.into_parts();
        let mut pending = Pending { place: None, marks: None };
        if !admission.exemption.covers(&head) {
            let decision = if admission.stored.is_empty() {
                admission.take(&head, cap)
            } else {
                match admission.ask_stores(&head, cap) {
                    Ok(asking) => {
                        let stage = Stage::hold(inner, Request::from_parts(head, body), asking);
                        return RateLimitFuture { stage, pending, layer: Some(layer.clone()) };
                    }
                    Err(refused) => refused,
                }
            };
            if let Some(response) = layer.act_on(decision, &mut head, &mut pending) {
                let stage = Stage::refuse(inner, response);
                return RateLimitFuture { stage, pending, layer: None };
            }
        }
        let stage = Stage::call(inner, Request::from_parts(head, body));
        RateLimitFuture { stage, pending, layer: None }
    }
}

/// What the response of a request that is served still needs.
struct Pending<P> {
    place: Option<P>,
    /// Boxed, so that a request without any carries one word.
    marks: Option<Box<Marks>>,
}

/// What the layer adds to a response of the service inside.
struct Marks {
    fields: Fields,
    reports: Vec<Report>,
    /// The refusal that a dry run held back.
    spared: Option<Refusal>,
}

impl Marks {
    fn write<B>(self, response: &mut Response<B>) {
        self.fields.write(&self.reports, None, response);
        if let Some(refusal) = self.spared {
            response.headers_mut().insert(DRY_RUN, refusal.status().as_u16().into());
            response.extensions_mut().insert(refusal);
        }
    }
}

impl<F, G: InFlightCap> RateLimitLayer<F, G> {
    /// The response, if the request is refused. Otherwise it fills `pending`.
    #[inline]
    fn act_on<B>(
        &self,
        Decision { verdict, reports }: Decision<G::Place>,
        request: &mut Parts,
        pending: &mut Pending<G::Place>,
    ) -> Option<Response<B>>
    where
        F: Respond<B>,
    {
        let (fields, mut spared) = (self.admission.fields, None);
        match verdict {
            Ok(place) => pending.place = Some(place),
            Err(refusal) if self.admission.is_dry_run => {
                request.extensions.insert(refusal.clone());
                spared = Some(refusal);
            }
            Err(refusal) => {
                let mut response = self.respond.respond(&refusal, request);
                fields.write(&reports, refusal.retry_after(), &mut response);
                response.extensions_mut().insert(refusal);
                return Some(response);
            }
        }
        if spared.is_some() || !reports.is_empty() {
            pending.marks = Some(Box::new(Marks { fields, reports, spared }));
        }
        None
    }
}

pin_project! {
    /// The response of a [`RateLimitService`].
    ///
    /// # Cancel safety
    /// Dropping it frees its place in the bulkhead. Its permits stay spent, and a store that was being
    /// asked may have taken its own.
    pub struct RateLimitFuture<S: Service<R>, R, F = (), G: InFlightCap = ()> {
        #[pin]
        stage: Stage<S, R, AskingStores>,
        pending: Pending<G::Place>,
        // Only for a request that waits for a store.
        layer: Option<RateLimitLayer<F, G>>,
    }
}

impl<S, F, G, In, Out> Future for RateLimitFuture<S, Request<In>, F, G>
where
    S: Service<Request<In>, Response = Response<Out>>,
    F: Respond<Out>,
    G: InFlightCap,
{
    type Output = Result<Response<G::Body<Out>>, S::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        match this.stage.called() {
            Some(future) if this.pending.marks.is_none() => {
                G::attach(future.poll(cx), &mut this.pending.place)
            }
            _ => self.poll_any_stage(cx),
        }
    }
}

impl<S, F, G, In, Out> RateLimitFuture<S, Request<In>, F, G>
where
    S: Service<Request<In>, Response = Response<Out>>,
    F: Respond<Out>,
    G: InFlightCap,
{
    /// Out of line, so that a plain response is not copied on its way out.
    #[inline(never)]
    fn poll_any_stage(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Polled<G::Body<Out>, S::Error> {
        let this = self.project();
        let (layer, pending) = (this.layer, this.pending);
        let mut polled = this.stage.poll(cx, |answered, request| {
            let layer = layer.take().expect("a request that waits has its layer");
            let (mut head, body) = request.into_parts();
            let decision = layer.admission.finish(&head, &layer.cap, answered);
            let refusal = layer.act_on(decision, &mut head, pending);
            refusal.map_or_else(|| Ok(Request::from_parts(head, body)), Err)
        });
        if let Poll::Ready(Ok(response)) = &mut polled
            && let Some(marks) = pending.marks.take()
        {
            marks.write(response);
        }
        G::attach(polled, &mut pending.place)
    }
}

impl<S: fmt::Debug, F, G: fmt::Debug> fmt::Debug for RateLimitService<S, F, G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitService")
            .field("inner", &self.inner)
            .field("layer", &self.layer)
            .finish()
    }
}

impl<S: Service<R>, R, F, G: InFlightCap> fmt::Debug for RateLimitFuture<S, R, F, G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitFuture").finish_non_exhaustive()
    }
}
