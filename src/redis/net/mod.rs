//! Getting a command to the right server, once, by a deadline.
//!
//! The `redis` crate encodes, parses and multiplexes. Its Cluster clients are not used, because they
//! send a command again when a connection breaks; nor are its blocking connections, whose timeouts
//! apply to each read and leave out name lookup.

mod connection;
mod endpoint;
mod multiplexed;
mod node;
mod pool;
mod router;
mod slots;

use std::time::Instant;

pub(super) use endpoint::Endpoint;
pub(super) use multiplexed::Multiplexed;
pub(super) use pool::Pool;
use redis::{Cmd, Value};
pub(super) use router::Router;

use super::Error;

/// The connections to one server.
pub(super) trait Link {
    /// Connects to nothing yet.
    fn new(endpoint: Endpoint) -> Self;

    /// Sends `request` at most once, connecting if need be. An error reply is an `Ok`.
    ///
    /// The error is `OutcomeUnknown` if any of the request may have left, and only then.
    async fn send(&self, request: Request<'_>, deadline: Instant) -> Result<Value, Error>;

    /// Makes later requests connect anew.
    fn reset(&self);
}

#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    command: &'a Cmd,
    /// Whether `ASKING` goes first, for a Cluster slot that is moving.
    asking: bool,
}

impl<'a> Request<'a> {
    fn plain(command: &'a Cmd) -> Self {
        Self { command, asking: false }
    }
}
