//! A relay in front of a real server: a network that can misbehave, and a hand on the server's clock.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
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
}

pub const CLOCK_KEY: &str = "clock";

impl Relay {
    pub fn to(server: &Server) -> Self {
        Self::start(server.port, false)
    }

    /// Scripts that pass through read the time from [`CLOCK_KEY`], and are otherwise as shipped.
    pub fn with_manual_clock(server: &Server) -> Self {
        Self::start(server.port, true)
    }

    fn start(server_port: u16, manual_clock: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let relay = Self { port, replies: Arc::default(), closed: Arc::default() };
        let (replies, closed) = (relay.replies.clone(), relay.closed.clone());
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !closed.load(Ordering::SeqCst)) {
                let client = Arc::new(client.unwrap());
                let server = Arc::new(TcpStream::connect(("127.0.0.1", server_port)).unwrap());
                client.set_nodelay(true).unwrap();
                let (from, to, replies) = (server.clone(), client.clone(), replies.clone());
                thread::spawn(move || pass_replies(&from, &to, &replies));
                thread::spawn(move || pass_commands(&client, &server, manual_clock));
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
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

fn pass_commands(client: &TcpStream, mut server: &TcpStream, manual_clock: bool) {
    let mut parser = redis::Parser::new();
    while let Ok(command) = parser.parse_value(client) {
        let mut words: Vec<Vec<u8>> = redis::from_redis_value(command).unwrap();
        if manual_clock && words[0] == b"EVAL" {
            let script = String::from_utf8(words[1].clone()).unwrap();
            assert_eq!(script.matches("'TIME'").count(), 1);
            words[1] = script
                .replace("'TIME'", &format!("'MGET', '{CLOCK_KEY}:s', '{CLOCK_KEY}:us'"))
                .into();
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
