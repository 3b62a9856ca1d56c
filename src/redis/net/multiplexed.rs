//! One async connection to one server, shared by all callers.

use std::boxed::Box;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::vec::Vec;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisResult, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{timeout, timeout_at};
use tokio_rustls::TlsConnector;

use super::{Endpoint, Link, Request};
use crate::redis::{Error, lock};

pub(in crate::redis) struct Multiplexed {
    endpoint: Endpoint,
    current: Mutex<Option<Arc<Attempt>>>,
}

/// A connection being opened, or open. It closes when its last user lets go.
struct Attempt {
    outcome: watch::Receiver<Option<Result<Arc<Open>, Error>>>,
    give_up: Instant,
    _opener: Task,
}

struct Open {
    connection: MultiplexedConnection,
    /// Moves the bytes, and ends when the server hangs up.
    driver: Task,
}

struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Link for Multiplexed {
    fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, current: Mutex::new(None) }
    }

    async fn send(&self, request: Request<'_>, deadline: Instant) -> Result<Value, Error> {
        let attempt = self.attempt();
        let open = match timeout_at(deadline.into(), attempt.opened()).await {
            Ok(Some(outcome)) if Instant::now() < deadline => outcome?,
            Ok(None) => return Err(self.endpoint.unreachable("the runtime is shutting down")),
            _ => return Err(self.endpoint.unreachable("timed out waiting for a connection")),
        };
        let reply = timeout_at(deadline.into(), open.exchange(request)).await;
        reply.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into())).map_err(
            |error| {
                // A path that drops packets gives no other sign. Calls in flight keep the old one.
                lock(&self.current).take_if(|current| Arc::ptr_eq(current, &attempt));
                self.endpoint.no_reply(error)
            },
        )
    }

    fn reset(&self) {
        *lock(&self.current) = None;
    }
}

impl Multiplexed {
    fn attempt(&self) -> Arc<Attempt> {
        let mut current = lock(&self.current);
        current.take_if(|attempt| attempt.is_over());
        current.get_or_insert_with(|| Arc::new(Attempt::start(self.endpoint.clone()))).clone()
    }
}

impl Attempt {
    fn start(endpoint: Endpoint) -> Self {
        let (sender, outcome) = watch::channel(None);
        let give_up = Instant::now() + endpoint.connect_timeout;
        let opener = tokio::spawn(async move {
            let opened = timeout_at(give_up.into(), Open::new(&endpoint)).await;
            let opened = opened.unwrap_or_else(|_| Err(endpoint.unreachable("timed out")));
            sender.send_replace(Some(opened.map(Arc::new)));
        });
        Self { outcome, give_up, _opener: Task(opener) }
    }

    /// `None` if the runtime dropped the task that was connecting.
    async fn opened(&self) -> Option<Result<Arc<Open>, Error>> {
        self.outcome.clone().wait_for(Option::is_some).await.ok()?.clone()
    }

    fn is_over(&self) -> bool {
        let opener_ended = self.outcome.has_changed().is_err();
        match &*self.outcome.borrow() {
            Some(Ok(open)) => open.driver.0.is_finished(),
            Some(Err(_)) => true,
            // The runtime that began it may be gone, or no longer driven.
            None => opener_ended || Instant::now() > self.give_up,
        }
    }
}

impl Open {
    async fn new(endpoint: &Endpoint) -> Result<Self, Error> {
        let open = Self::dial(endpoint).await.map_err(|error| endpoint.unreachable(error))?;
        for (step, command) in endpoint.greeting() {
            let reply = open.exchange(Request::plain(&command)).await;
            endpoint.check_greeting(step, reply.map_err(|error| endpoint.unreachable(error))?)?;
        }
        Ok(open)
    }

    async fn dial(endpoint: &Endpoint) -> RedisResult<Self> {
        let name = (endpoint.address.host.as_str(), endpoint.address.port);
        let addresses: Vec<_> = lookup_host(name).await?.collect();
        let mut tcp = Err(io::Error::other("the name has no address"));
        for address in &addresses {
            // A share each, so that an address that drops packets does not hide the next.
            let share = endpoint.connect_timeout / addresses.len() as u32;
            let connected = timeout(share, TcpStream::connect(address)).await;
            tcp = connected.unwrap_or_else(|elapsed| Err(elapsed.into()));
            if tcp.is_ok() {
                break;
            }
        }
        let tcp = tcp?;
        tcp.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match endpoint.tls.clone().map(TlsConnector::from) {
            Some(tls) => Box::new(tls.connect(endpoint.server_name()?, tcp).await?),
            None => Box::new(tcp),
        };
        // The greeting and the timeouts are this crate's own.
        let silent = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&silent, stream, config).await?;
        Ok(Self { connection, driver: Task(tokio::spawn(driver)) })
    }

    async fn exchange(&self, request: Request<'_>) -> RedisResult<Value> {
        let mut connection = self.connection.clone();
        if !request.asking {
            return connection.send_packed_command(request.command).await;
        }
        let mut pair = redis::pipe();
        pair.cmd("ASKING").add_command(request.command.clone());
        Ok(connection.send_packed_commands(&pair, 0, 2).await?.pop().unwrap_or(Value::Nil))
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
