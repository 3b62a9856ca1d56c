//! A server process of the caller's own. The benchmark uses it too.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use redis::FromRedisValue;

pub struct Server {
    pub port: u16,
    directory: PathBuf,
    settings: Vec<String>,
    process: Child,
}

/// A free loopback port that no other test in this process is given.
///
/// It is below the range from which the system gives ports to clients, so that it stays free while
/// a server restarts.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<u32> = Mutex::new(0);
    let mut given = GIVEN.lock().unwrap();
    loop {
        *given += 1;
        let port = 10_000 + ((std::process::id() % 50 * 400 + *given) % 20_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

pub fn scratch_directory() -> PathBuf {
    let name = format!("redis-{}-{}", std::process::id(), free_port());
    let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&directory).unwrap();
    directory
}

/// Real servers take real time, so this polls.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

impl Server {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// `settings` are more arguments for the server.
    pub fn with(settings: &[&str]) -> Self {
        let (port, directory) = (free_port(), scratch_directory());
        let settings: Vec<String> = settings.iter().map(|&word| word.into()).collect();
        let process = launch(port, &directory, &settings);
        let mut server = Self { port, directory, settings, process };
        server.wait_until_ready();
        server
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connection(&self) -> redis::Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// Runs a command whose words are separated by spaces.
    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        let mut words = command.split(' ');
        let mut command = redis::cmd(words.next().unwrap());
        command.arg(words.collect::<Vec<_>>()).query(&mut self.connection()).unwrap()
    }

    /// The number after `label` in `INFO ALL`, or zero.
    pub fn count(&self, label: &str) -> u64 {
        let info: String = self.run("INFO ALL");
        let Some((_, rest)) = info.split_once(label) else { return 0 };
        rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Starts again after [`Server::kill`], on the same port and with no data.
    pub fn revive(&mut self) {
        self.process = launch(self.port, &self.directory, &self.settings);
        self.wait_until_ready();
    }

    pub fn freeze(&self) {
        self.signal("STOP");
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    fn wait_until_ready(&mut self) {
        eventually("the server is ready", || {
            let log = fs::read_to_string(self.directory.join("log")).unwrap();
            assert!(self.process.try_wait().unwrap().is_none(), "the server stopped:\n{log}");
            log.contains("Ready to accept connections") || log.contains("Sentinel ID is")
        });
    }
}

fn launch(port: u16, directory: &Path, settings: &[String]) -> Child {
    let program = env::var("PENSTOCK_REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
    let is_sentinel = settings.iter().any(|word| word == "--sentinel");
    Command::new(&program)
        .current_dir(directory)
        // The settings come first, since the name of a file of settings must.
        .args(settings)
        .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
        .args(if is_sentinel { &[][..] } else { &["--save", ""] })
        .stdin(Stdio::null())
        .stdout(fs::File::create(directory.join("log")).unwrap())
        .spawn()
        .unwrap_or_else(|error| {
            panic!(
                "cannot run {program}: {error}. Install Redis 7 (`apt-get install redis-server`, \
                 `brew install redis`), or name a server program in PENSTOCK_REDIS_SERVER"
            )
        })
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let _ = fs::remove_dir_all(&self.directory);
    }
}
