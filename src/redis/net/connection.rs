//! One blocking connection, on which every read and write keeps to a deadline.

use std::boxed::Box;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};
use std::vec::Vec;

use redis::{Parser, RedisResult, Value};
use tokio_rustls::rustls::{self, ClientConnection};

use super::{Endpoint, Request};
use crate::redis::Error;

pub(super) struct Connection {
    socket: Socket,
    tls: Option<Box<ClientConnection>>,
    parser: Parser,
    packed: Vec<u8>,
}

impl Connection {
    /// Name lookup has no timeout, so call this on a thread that nobody has to wait for.
    pub(super) fn open(endpoint: &Endpoint) -> Result<Self, Error> {
        let mut connection = Self::dial(endpoint).map_err(|error| endpoint.unreachable(error))?;
        let deadline = Instant::now() + endpoint.connect_timeout;
        for (step, command) in endpoint.greeting() {
            let reply = connection.exchange(Request::plain(&command), deadline);
            endpoint.check_greeting(step, reply.map_err(|error| endpoint.unreachable(error))?)?;
        }
        Ok(connection)
    }

    fn dial(endpoint: &Endpoint) -> io::Result<Self> {
        let mut stream = Err(io::Error::other("the name has no address"));
        for address in (endpoint.address.host.as_str(), endpoint.address.port).to_socket_addrs()? {
            stream =
                stream.or_else(|_| TcpStream::connect_timeout(&address, endpoint.connect_timeout));
        }
        let stream = stream?;
        stream.set_nodelay(true)?;
        let tls = match &endpoint.tls {
            Some(config) => {
                let session = ClientConnection::new(config.clone(), endpoint.server_name()?);
                Some(Box::new(session.map_err(io::Error::other)?))
            }
            None => None,
        };
        let socket = Socket { stream, deadline: Instant::now(), timeout: Duration::ZERO };
        Ok(Self { socket, tls, parser: Parser::new(), packed: Vec::new() })
    }

    /// Whether the server has hung up. Found out after sending, that would be an unknown outcome.
    pub(super) fn is_closed(&self) -> bool {
        let stream = &self.socket.stream;
        let peeked = stream.set_nonblocking(true).and_then(|()| stream.peek(&mut [0]));
        let silent = peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        !silent || stream.set_nonblocking(false).is_err()
    }

    /// After an error the connection is out of step, and must be dropped.
    pub(super) fn exchange(&mut self, request: Request, deadline: Instant) -> RedisResult<Value> {
        self.socket.deadline = deadline;
        self.packed.clear();
        if request.asking {
            redis::cmd("ASKING").write_packed_command(&mut self.packed);
        }
        request.command.write_packed_command(&mut self.packed);

        let mut converse = |stream: &mut dyn Stream| {
            stream.write_all(&self.packed)?;
            stream.flush()?;
            if request.asking {
                self.parser.parse_value(&mut *stream)?;
            }
            self.parser.parse_value(stream)
        };
        match &mut self.tls {
            Some(session) => converse(&mut rustls::Stream::new(&mut **session, &mut self.socket)),
            None => converse(&mut self.socket),
        }
    }
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

struct Socket {
    stream: TcpStream,
    deadline: Instant,
    /// The timeout that the stream has now.
    timeout: Duration,
}

impl Socket {
    fn by_deadline(
        &mut self,
        mut attempt: impl FnMut(&mut TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
            // Linux lets a socket's timeout run an eighth late, so wait in shorter steps. The
            // leeway also lets most calls keep the timeout that the last one set.
            if !(left / 2..=left * 7 / 8).contains(&self.timeout) || self.timeout.is_zero() {
                self.timeout = left - left / 4;
                self.stream.set_read_timeout(Some(self.timeout))?;
                self.stream.set_write_timeout(Some(self.timeout))?;
            }
            match attempt(&mut self.stream) {
                Err(error) if is_pause(&error) => {}
                outcome => return outcome,
            }
        }
    }
}

fn is_pause(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.by_deadline(|stream| stream.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.by_deadline(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
