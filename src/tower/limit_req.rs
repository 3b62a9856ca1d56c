//! nginx's `limit_req` as a layer: a [`RateLimitLayer`] whose only policy is a zone.

use core::borrow::Borrow;
use core::hash::{BuildHasher, Hash};
use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use tower_layer::Layer;

use super::forwarded::ForwardedFor;
use super::layer::RateLimitLayer;
use super::limiters::Zone;
use super::policy::Policy;
use super::service::{RateLimitFuture, RateLimitService};
use crate::ip_key::IpKey;
use crate::limiter::LimitReq;
use crate::time::Clock;

/// Puts a [`LimitReq`] zone in front of a service: each request goes, is delayed or is rejected.
///
/// Every service made from a layer, or from its clones, shares the zone. The zone can be given in
/// an `Arc`, to share it further or to watch its occupancy.
///
/// A rejection is one of a [`RateLimitLayer`'s refusals](RateLimitLayer#refusals), and also has the
/// zone's [`Denied`](crate::Denied) in its extensions.
#[derive(Clone, Debug)]
pub struct LimitReqLayer(Policy);

impl LimitReqLayer {
    /// Limits each [peer address](super::peer_address).
    ///
    /// As in nginx, a full zone forgets an address to let a newcomer in. See [`Policy::by_address`].
    ///
    /// If the server does not supply the address, every request gets status 500, with the cause in
    /// a `rate-limit-error` header.
    pub fn new<C, H>(zone: impl Into<Arc<LimitReq<IpKey, C, H>>>) -> Self
    where
        C: Clock + Send + Sync + 'static,
        H: BuildHasher + Send + Sync + 'static,
    {
        Self(Policy::by_address(Zone(zone.into())))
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
        Self(Policy::behind_proxies(Zone(zone.into()), proxies))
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
        Q: Borrow<K> + 'static,
        C: Clock + Send + Sync + 'static,
        H: BuildHasher + Send + Sync + 'static,
    {
        Self(Policy::by_key(Zone(zone.into()), key_of))
    }

    /// Rejects with `status` instead of 429, as nginx's `limit_req_status` does.
    #[must_use]
    pub fn with_status(self, status: StatusCode) -> Self {
        Self(self.0.with_status(status))
    }

    /// Answers a request that has no key with `status`.
    #[must_use]
    pub fn with_missing_key_status(self, status: StatusCode) -> Self {
        Self(self.0.with_missing_key_status(status))
    }

    /// Lets a request that has no key through, unlimited, as nginx does.
    #[must_use]
    pub fn allow_missing_key(self) -> Self {
        Self(self.0.allow_missing_key())
    }

    /// Rejects new addresses while the zone is full. See [`Policy::without_eviction`].
    #[must_use]
    pub fn without_eviction(self) -> Self {
        Self(self.0.without_eviction())
    }
}

impl<S> Layer<S> for LimitReqLayer {
    type Service = LimitReqService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RateLimitLayer::new(self.0.clone()).layer(inner)
    }
}

/// A service behind a [`LimitReqLayer`]. It is ready when the service inside is.
///
/// A request that is delayed or rejected gives back what `poll_ready` reserved for it, so one
/// client's backlog holds no slot of a concurrency limit inside. After a delay, a clone of the
/// service is made ready and called.
///
/// # Panics
/// If a request is delayed outside a tokio runtime with timers.
pub type LimitReqService<S> = RateLimitService<S>;

/// The response of a [`LimitReqService`].
///
/// # Cancel safety
/// If it is dropped during its delay, the request never reaches the service inside. As in nginx,
/// it still counts against its key.
pub type ResponseFuture<S, R> = RateLimitFuture<S, R>;
