use core::borrow::Borrow;
use core::fmt;
use core::hash::{BuildHasher, Hash};
use core::time::Duration;
use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use tower_layer::Layer;

use super::address::{ForwardedFor, peer_address};
use super::refusal::Refusal;
use super::service::LimitReqService;
use crate::ip_key::IpKey;
use crate::limiter::{LimitReq, Verdict};
use crate::time::Clock;

/// Finds a request's key and counts it in the zone. `None` means that there is no key.
type Decide = dyn Fn(&Parts) -> Option<Verdict> + Send + Sync;

/// Puts a [`LimitReq`] zone in front of a service: each request goes, is delayed or is rejected.
///
/// Every service made from a layer, or from its clones, shares the zone. The zone can be given in
/// an `Arc`, to share it further or to watch its occupancy.
///
/// A rejection has an empty body, `Retry-After` in whole seconds rounded up, and the
/// [`Denied`](crate::Denied) in its extensions. A gRPC call gets `RESOURCE_EXHAUSTED`.
#[derive(Clone)]
pub struct LimitReqLayer {
    decide: Arc<Decide>,
    status: StatusCode,
    /// `None` lets such requests through.
    missing_key_status: Option<StatusCode>,
    missing_key_cause: &'static str,
}

impl LimitReqLayer {
    /// Limits each [peer address](peer_address).
    ///
    /// If the server does not supply that address, every request gets status 500, with the cause in
    /// a `rate-limit-error` header.
    pub fn new<C, H>(zone: impl Into<Arc<LimitReq<IpKey, C, H>>>) -> Self
    where
        C: Clock + Send + Sync + 'static,
        H: BuildHasher + Send + Sync + 'static,
    {
        Self::by_key(zone, |request| peer_address(request).map(IpKey::new)).keyed_by_address()
    }

    /// Limits each client address that trusted proxies report.
    pub fn behind_proxies<C, H>(
        zone: impl Into<Arc<LimitReq<IpKey, C, H>>>,
        proxies: ForwardedFor,
    ) -> Self
    where
        C: Clock + Send + Sync + 'static,
        H: BuildHasher + Send + Sync + 'static,
    {
        Self::by_key(zone, move |request| proxies.client_address(request).map(IpKey::new))
            .keyed_by_address()
    }

    /// Limits each key that `key_of` finds. A request for which it finds none gets status 400.
    ///
    /// ```
    /// use http::HeaderValue;
    /// use penstock::tower::LimitReqLayer;
    /// use penstock::{Delay, LimitReq, Quota};
    ///
    /// let zone = LimitReq::<HeaderValue>::new(Quota::per_minute(60), 10, Delay::Never, 10_000);
    /// let layer = LimitReqLayer::by_key(zone, |request| request.headers.get("x-api-key").cloned());
    /// ```
    pub fn by_key<K, Q, C, H>(
        zone: impl Into<Arc<LimitReq<K, C, H>>>,
        key_of: impl Fn(&Parts) -> Option<Q> + Send + Sync + 'static,
    ) -> Self
    where
        K: Hash + ?Sized + 'static,
        Q: Borrow<K>,
        C: Clock + Send + Sync + 'static,
        H: BuildHasher + Send + Sync + 'static,
    {
        let zone = zone.into();
        Self {
            decide: Arc::new(move |request| Some(zone.decide::<K>(key_of(request)?.borrow()))),
            status: StatusCode::TOO_MANY_REQUESTS,
            missing_key_status: Some(StatusCode::BAD_REQUEST),
            missing_key_cause: "the request has no key to limit it by",
        }
    }

    /// Rejects with `status` instead of 429, as nginx's `limit_req_status` does.
    #[must_use]
    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Answers a request that has no key with `status`.
    #[must_use]
    pub fn with_missing_key_status(self, status: StatusCode) -> Self {
        Self { missing_key_status: Some(status), ..self }
    }

    /// Lets a request that has no key through, unlimited, as nginx does.
    #[must_use]
    pub fn allow_missing_key(self) -> Self {
        Self { missing_key_status: None, ..self }
    }

    /// A missing address is the server's fault, not the client's.
    fn keyed_by_address(self) -> Self {
        Self {
            missing_key_status: Some(StatusCode::INTERNAL_SERVER_ERROR),
            missing_key_cause: "no peer address: serve with connect info, \
                and turn on penstock's axum or tonic feature",
            ..self
        }
    }

    /// Counts a request, and tells how long to hold it.
    pub(super) fn admit(&self, request: &Parts) -> Result<Duration, Refusal> {
        match ((self.decide)(request), self.missing_key_status) {
            (Some(Verdict::Go), _) | (None, None) => Ok(Duration::ZERO),
            (Some(Verdict::Delay(delay)), _) => Ok(delay),
            (Some(Verdict::Reject(denied)), _) => Err(Refusal::Limited(self.status, denied)),
            (None, Some(status)) => Err(Refusal::NoKey(status, self.missing_key_cause)),
        }
    }
}

impl<S> Layer<S> for LimitReqLayer {
    type Service = LimitReqService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        LimitReqService::new(inner, self.clone())
    }
}

impl fmt::Debug for LimitReqLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitReqLayer")
            .field("status", &self.status)
            .field("missing_key_status", &self.missing_key_status)
            .finish_non_exhaustive()
    }
}
