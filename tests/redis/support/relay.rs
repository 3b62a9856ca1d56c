//! A relay in front of a real server: a network that can misbehave, and a hand on the server's clock.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::Server;

/// What becomes of the server's replies.
#[derive(Clone, Copy, Default)]
pub enum Replies {
    #[default]
    Pass,
    /// The connection closes instead.
    Cut,
    Swallowed,
    Delayed(Duration),
    /// A byte at a time, this far apart.
    Trickled(Duration),
}

pub struct Relay {
    port: u16,
    replies: Arc<Mutex<Replies>>,
    closed: Arc<AtomicBool>,
    server_port: Arc<AtomicU16>,
    connections: Arc<AtomicU64>,
}

/// What becomes of the scripts that pass through.
type Rewrite = fn(&str) -> String;

pub const CLOCK_KEY: &str = "clock";

impl Relay {
    pub fn to(server: &Server) -> Self {
        Self::start(server.port, str::to_owned)
    }

    /// Scripts that pass through read the time from [`CLOCK_KEY`], and are otherwise as shipped.
    pub fn with_manual_clock(server: &Server) -> Self {
        Self::start(server.port, |script| {
            assert!(script.matches("'TIME'").count() <= 1);
            script.replace("'TIME'", &format!("'MGET', '{CLOCK_KEY}:s', '{CLOCK_KEY}:us'"))
        })
    }

    /// Scripts that pass through print a number beyond 32 bits as an x86 server of that size does.
    pub fn with_32_bit_lua(server: &Server) -> Self {
        const NARROW: &str = "
            local function narrow(n, ...)
              if n then return math.abs(n) < 2 ^ 31 and n or -2 ^ 31, narrow(...) end
            end
            local string = setmetatable({ format = function(form, ...)
              return string.format(form, narrow(...))
            end }, { __index = string })
            ";
        Self::start(server.port, |script| script.replacen('\n', NARROW, 1))
    }

    fn start(server_port: u16, rewrite: Rewrite) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (server_port, connections) = (Arc::new(AtomicU16::new(server_port)), Arc::default());
        let relay = Self {
            port,
            replies: Arc::default(),
            closed: Arc::default(),
            server_port,
            connections,
        };
        let (server_port, connections) = (relay.server_port.clone(), relay.connections.clone());
        let (replies, closed) = (relay.replies.clone(), relay.closed.clone());
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !closed.load(Ordering::SeqCst)) {
                let client = Arc::new(client.unwrap());
                let address = ("127.0.0.1", server_port.load(Ordering::SeqCst));
                let server = Arc::new(TcpStream::connect(address).unwrap());
                connections.fetch_add(1, Ordering::SeqCst);
                client.set_nodelay(true).unwrap();
                let (from, to, replies) = (server.clone(), client.clone(), replies.clone());
                thread::spawn(move || pass_replies(&from, &to, &replies));
                thread::spawn(move || pass_commands(&client, &server, rewrite));
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Sends new connections to another server.
    pub fn move_to(&self, server: &Server) {
        self.server_port.store(server.port, Ordering::SeqCst);
    }

    /// How many connections it has taken.
    pub fn connections(&self) -> u64 {
        self.connections.load(Ordering::SeqCst)
    }

    pub fn set(&self, replies: Replies) {
        *self.replies.lock().unwrap() = replies;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn pass_commands(client: &TcpStream, mut server: &TcpStream, rewrite: Rewrite) {
    let mut parser = redis::Parser::new();
    while let Ok(command) = parser.parse_value(client) {
        let mut words: Vec<Vec<u8>> = redis::from_redis_value(command).unwrap();
        if words[0] == b"EVAL" {
            words[1] = rewrite(str::from_utf8(&words[1]).unwrap()).into();
        }
        if server.write_all(&redis::pack_command(&words)).is_err() {
            break;
        }
    }
    let _ = server.shutdown(Shutdown::Both);
}

fn pass_replies(mut server: &TcpStream, mut client: &TcpStream, replies: &Mutex<Replies>) {
    let mut buffer = [0; 4_096];
    while let Ok(length @ 1..) = server.read(&mut buffer) {
        let (piece, pause) = match *replies.lock().unwrap() {
            Replies::Pass => (length, Duration::ZERO),
            Replies::Cut => break,
            Replies::Swallowed => continue,
            Replies::Delayed(pause) => (length, pause),
            Replies::Trickled(pause) => (1, pause),
        };
        for bytes in buffer[..length].chunks(piece) {
            thread::sleep(pause);
            let _ = client.write_all(bytes);
        }
    }
    let _ = client.shutdown(Shutdown::Both);
}
