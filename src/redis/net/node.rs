//! One server, and whether it is known to be down.

use std::sync::Mutex;
use std::time::Instant;

use redis::Value;

use super::{Endpoint, Link, Request};
use crate::redis::{Error, ErrorKind, lock};

pub(super) struct Node<L> {
    pub(super) endpoint: Endpoint,
    pub(super) link: L,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Why the latest request found no connection.
    down: Option<Error>,
    probing: bool,
}

/// The turn of one caller to try a node that is down. It ends also if that call is cancelled.
struct Probe<'a>(&'a Mutex<State>);

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        lock(self.0).probing = false;
    }
}

impl<L: Link> Node<L> {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self { link: L::new(endpoint.clone()), endpoint, state: Mutex::default() }
    }

    pub(super) fn is_down(&self) -> bool {
        lock(&self.state).down.is_some()
    }

    /// While the node is down one caller at a time tries it. The rest fail at once, so that an
    /// outage does not hold every thread for a whole timeout.
    pub(super) async fn send(&self, request: Request<'_>, until: Instant) -> Result<Value, Error> {
        let _probe = self.admit()?;
        let reply = self.link.send(request, until).await;
        match &reply {
            Ok(_) => lock(&self.state).down = None,
            // One slow or lost reply says little. The next request connects anew, and tells.
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {}
            Err(error) => lock(&self.state).down = Some(error.clone()),
        }
        reply
    }

    fn admit(&self) -> Result<Option<Probe<'_>>, Error> {
        let mut state = lock(&self.state);
        match &state.down {
            None => Ok(None),
            Some(error) if state.probing => Err(error.clone()),
            Some(_) => {
                state.probing = true;
                Ok(Some(Probe(&self.state)))
            }
        }
    }
}
