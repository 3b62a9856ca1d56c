//! Blocking connections to one server, lent to one caller at a time, in arrival order.

use std::collections::VecDeque;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::Instant;
use std::vec::Vec;

use redis::Value;

use super::connection::Connection;
use super::{Endpoint, Link, Request};
use crate::redis::{Error, lock};

pub(in crate::redis) struct Pool(Arc<Shared>);

struct Shared {
    endpoint: Endpoint,
    state: Mutex<State>,
}

/// Of `idle` and `waiters`, one is always empty.
#[derive(Default)]
struct State {
    idle: Vec<Connection>,
    waiters: VecDeque<(ThreadId, SyncSender<Result<Connection, Error>>)>,
    lent: usize,
    opening: usize,
}

impl Link for Pool {
    fn new(endpoint: Endpoint) -> Self {
        Self(Arc::new(Shared { endpoint, state: Mutex::default() }))
    }

    async fn send(&self, request: Request<'_>, deadline: Instant) -> Result<Value, Error> {
        let mut connection = self.0.borrow(deadline)?;
        while connection.is_closed() {
            self.0.give_back(None);
            connection = self.0.borrow(deadline)?;
        }
        if Instant::now() >= deadline {
            self.0.give_back(Some(connection));
            return Err(self.0.endpoint.unreachable("timed out"));
        }
        let reply = connection.exchange(request, deadline);
        if reply.is_err() {
            // What broke this one has likely broken the rest, and each would cost a call to tell.
            self.reset();
        }
        self.0.give_back(reply.is_ok().then_some(connection));
        reply.map_err(|error| self.0.endpoint.no_reply(error))
    }

    fn reset(&self) {
        lock(&self.0.state).idle.clear();
    }
}

impl Shared {
    fn borrow(self: &Arc<Self>, deadline: Instant) -> Result<Connection, Error> {
        let mut state = lock(&self.state);
        if let Some(connection) = state.idle.pop() {
            state.lent += 1;
            return Ok(connection);
        }
        let (me, (sender, receiver)) = (thread::current().id(), sync_channel(1));
        state.waiters.push_back((me, sender));
        self.open_for_waiters(&mut state);
        drop(state);

        let patience = deadline.saturating_duration_since(Instant::now());
        receiver.recv_timeout(patience).unwrap_or_else(|_| {
            lock(&self.state).waiters.retain(|(waiter, _)| *waiter != me);
            // A connection may have been handed over just before this thread left the line.
            let timed_out = || self.endpoint.unreachable("timed out waiting for a connection");
            receiver.try_recv().unwrap_or_else(|_| Err(timed_out()))
        })
    }

    /// Ends a loan, with `None` if the connection is broken.
    fn give_back(self: &Arc<Self>, connection: Option<Connection>) {
        let mut state = lock(&self.state);
        state.lent -= 1;
        match connection {
            Some(connection) => state.offer(connection),
            None => self.open_for_waiters(&mut state),
        }
    }

    fn open_for_waiters(self: &Arc<Self>, state: &mut State) {
        let room = self.endpoint.max_connections - state.lent;
        while state.opening < state.waiters.len().min(room) {
            let shared = Arc::clone(self);
            let opener = thread::Builder::new().name("penstock-connect".into()).spawn(move || {
                let opened = Connection::open(&shared.endpoint);
                let mut state = lock(&shared.state);
                state.opening -= 1;
                match opened {
                    Ok(connection) => state.offer(connection),
                    Err(error) => state.fail(&error),
                }
            });
            match opener {
                Ok(_) => state.opening += 1,
                Err(error) => return state.fail(&self.endpoint.unreachable(error)),
            }
        }
    }
}

// A waiter keeps its receiver until it has left the line, and is sent one thing: no send fails.
impl State {
    fn offer(&mut self, connection: Connection) {
        match self.waiters.pop_front() {
            Some((_, waiter)) => {
                self.lent += 1;
                drop(waiter.send(Ok(connection)));
            }
            None => self.idle.push(connection),
        }
    }

    /// Tells the waiters that connecting failed, unless a connection may yet come back to them.
    fn fail(&mut self, error: &Error) {
        if self.lent == 0 {
            for (_, waiter) in self.waiters.drain(..) {
                drop(waiter.send(Err(error.clone())));
            }
        }
    }
}
