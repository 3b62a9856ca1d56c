//! nginx's `limit_req` as a tower layer, for axum, tonic and other HTTP services.
//!
//! ```
//! use axum::{Router, routing::get};
//! use penstock::tower::LimitReqLayer;
//! use penstock::{Delay, LimitReq, Quota};
//!
//! // For each address: 10 requests a second, and 20 more that wait their turn.
//! let zone = LimitReq::new(Quota::per_second(10), 20, Delay::All, 100_000);
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(LimitReqLayer::new(zone));
//! ```
//!
//! To find the peer's address, turn on the `axum` or `tonic` feature: see [`peer_address`].

mod address;
mod layer;
mod refusal;
mod service;

pub use address::{ForwardedFor, peer_address};
pub use layer::LimitReqLayer;
pub use service::{LimitReqService, ResponseFuture};
