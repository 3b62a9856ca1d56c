//! Who writes the response to a refused request: the layer, or the user's function.

use http::Response;
use http::request::Parts;

use super::refusal::Refusal;

/// What writes a layer's refusals, with body `B`: `()` for the default response, or the function
/// given to [`on_refusal`](super::RateLimitLayer::on_refusal).
///
/// It is sealed. Name it in code that is generic over a [`RateLimitLayer`](super::RateLimitLayer).
#[diagnostic::on_unimplemented(
    message = "the layer cannot make a refusal with the service's body, `{B}`",
    note = "the body must be `Default`, or the function given to `on_refusal` must return it"
)]
pub trait Respond<B>: Clone + Sealed<B> {
    #[doc(hidden)]
    fn respond(&self, refusal: &Refusal, request: &Parts) -> Response<B>;
}

pub trait Sealed<B> {}

impl<B> Sealed<B> for () {}

impl<B, F: Fn(&Refusal, &Parts) -> Response<B>> Sealed<B> for F {}

impl<B: Default> Respond<B> for () {
    fn respond(&self, refusal: &Refusal, request: &Parts) -> Response<B> {
        refusal.response_to(request)
    }
}

impl<B, F: Fn(&Refusal, &Parts) -> Response<B> + Clone> Respond<B> for F {
    fn respond(&self, refusal: &Refusal, request: &Parts) -> Response<B> {
        let mut response = self(refusal, request);
        refusal.add_retry_after(&mut response);
        response
    }
}
