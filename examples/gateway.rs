//! An order gateway on real sockets: `cargo run --release --example gateway`.
//!
//! ```text
//! bursty clients --UDP--> a worker for each core --queue--> pacer --TCP--> venue
//!                         admits through `Sharded`          at the venue's rate
//! ```
//!
//! The clients storm for a second and rest for a second. The gateway refuses what is over its own
//! limit, and the queue spreads the rest out. At the end it audits both limits and every order.

use std::error::Error;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use penstock::queue::{self, Receiver, RecvError, Sender};
use penstock::{Local, Quota, Sharded, Timestamp, TokenBucket};

/// What the gateway takes from all its clients together.
const ADMISSION: Quota = Quota::per_second(6_000).with_burst(1_000);
/// What the venue takes from the gateway.
const VENUE: Quota = Quota::per_second(4_000).with_burst(100);
const QUEUE_CAPACITY: usize = 4_000;
/// An order that has waited this long is stale, and is not sent.
const PATIENCE: Duration = Duration::from_secs(1);
const CLIENTS: u64 = 4;
const SECONDS: u64 = 6;

/// An order is just its id: eight bytes on the wire.
type Order = u64;

static OFFERED: AtomicU64 = AtomicU64::new(0);
static REFUSED: AtomicU64 = AtomicU64::new(0);
static QUEUED: AtomicU64 = AtomicU64::new(0);
static DELIVERED: AtomicU64 = AtomicU64::new(0);

/// What one thread saw, for the audit.
#[derive(Default)]
struct Log {
    read: Vec<Order>,
    refused: Vec<Order>,
    expired: Vec<Order>,
    delivered: Vec<Order>,
    /// The times of the gateway's grants. Each lies between its two timestamps.
    admitted: Vec<(Timestamp, Timestamp)>,
    /// The same for the queue's grants.
    paced: Vec<(Timestamp, Timestamp)>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let inbox = UdpSocket::bind("127.0.0.1:0")?;
    inbox.set_read_timeout(Some(Duration::from_millis(50)))?;
    let gateway = inbox.local_addr()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let to_venue = TcpStream::connect(listener.local_addr()?)?;
    to_venue.set_nodelay(true)?;
    let (from_gateway, _) = listener.accept()?;

    let admission = Sharded::per_core(ADMISSION);
    let (sender, receiver) = queue::bounded(QUEUE_CAPACITY, TokenBucket::new(VENUE));
    let start = Timestamp::now();
    let end = start + Duration::from_secs(SECONDS);

    let mut threads = vec![
        thread::spawn(move || venue(from_gateway)),
        thread::spawn(move || pacer(receiver, to_venue)),
    ];
    for _ in 0..thread::available_parallelism()?.get() {
        let (inbox, limit, sender) = (inbox.try_clone()?, admission.local(), sender.clone());
        threads.push(thread::spawn(move || worker(inbox, limit, sender, end)));
    }
    // The queue now closes when the last worker ends, and the pacer sends what is left in it.
    drop(sender);
    let clients: Vec<_> =
        (0..CLIENTS).map(|id| thread::spawn(move || client(id, gateway, start, end))).collect();

    report(start);
    for client in clients {
        client.join().expect("a client panicked")?;
    }
    let logs = threads.into_iter().map(|thread| thread.join().expect("a thread panicked"));
    audit(&logs.collect::<io::Result<Vec<_>>>()?)
}

/// Admits orders into the queue. `limit` is this core's handle on the one shared limit.
fn worker(
    inbox: UdpSocket,
    mut limit: Local,
    queue: Sender<Order>,
    end: Timestamp,
) -> io::Result<Log> {
    let mut log = Log::default();
    while Timestamp::now() < end {
        let Some(order) = read_order(&inbox)? else { continue };
        log.read.push(order);
        OFFERED.fetch_add(1, Relaxed);

        // The audit needs the time of each grant. Without one, `try_acquire(1)` is faster still.
        let now = Timestamp::now();
        let admitted = limit.try_acquire_at(1, now).is_ok();
        if admitted {
            log.admitted.push((now, now));
        }
        if admitted && queue.with_deadline(now + PATIENCE).try_send(order).is_ok() {
            QUEUED.fetch_add(1, Relaxed);
        } else {
            log.refused.push(order);
            REFUSED.fetch_add(1, Relaxed);
        }
    }
    Ok(log)
}

/// Forwards orders to the venue. `recv` blocks until the next one may go.
fn pacer(mut queue: Receiver<Order, TokenBucket>, mut venue: TcpStream) -> io::Result<Log> {
    let mut log = Log::default();
    loop {
        let asked = Timestamp::now();
        match queue.recv() {
            Ok(order) => {
                log.paced.push((asked, Timestamp::now()));
                venue.write_all(&order.to_be_bytes())?;
            }
            Err(RecvError::Expired(order)) => log.expired.push(order),
            Err(RecvError::Closed) => return Ok(log),
            Err(error) => return Err(io::Error::other(error)),
        }
    }
}

/// `None` if no order came in time.
fn read_order(inbox: &UdpSocket) -> io::Result<Option<Order>> {
    let mut bytes = [0; 8];
    match inbox.recv(&mut bytes) {
        Ok(length) => Ok((length == bytes.len()).then(|| Order::from_be_bytes(bytes))),
        Err(error) => match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted => Ok(None),
            _ => Err(error),
        },
    }
}

/// Sends large bursts in one second and small ones in the next.
fn client(id: u64, gateway: SocketAddr, start: Timestamp, end: Timestamp) -> io::Result<()> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let mut orders = (id << 32)..;
    while Timestamp::now() < end {
        let second = Timestamp::now().saturating_duration_since(start).as_secs();
        let burst = if second.is_multiple_of(2) { 50 } else { 3 };
        for order in orders.by_ref().take(burst) {
            // UDP may drop an order, here or on the way. The gateway answers for those it read.
            let _ = socket.send_to(&order.to_be_bytes(), gateway);
        }
        thread::sleep(Duration::from_millis(10 + 3 * id));
    }
    Ok(())
}

/// Stands in for the venue, and notes what arrives until the gateway hangs up.
fn venue(gateway: TcpStream) -> io::Result<Log> {
    let (mut log, mut gateway, mut bytes) = (Log::default(), BufReader::new(gateway), [0; 8]);
    loop {
        match gateway.read_exact(&mut bytes) {
            Ok(()) => log.delivered.push(Order::from_be_bytes(bytes)),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(log),
            Err(error) => return Err(error),
        }
        DELIVERED.fetch_add(1, Relaxed);
    }
}

/// Prints each second's counts.
fn report(start: Timestamp) {
    println!("second   offered   refused    queued delivered");
    for second in 1..=SECONDS {
        let due = start + Duration::from_secs(second);
        thread::sleep(due.saturating_duration_since(Timestamp::now()));
        let [offered, refused, queued, delivered] =
            [&OFFERED, &REFUSED, &QUEUED, &DELIVERED].map(|count| count.swap(0, Relaxed));
        println!("{second:6} {offered:9} {refused:9} {queued:9} {delivered:9}");
    }
}

/// Fails unless both limits held, and each order read met exactly one fate.
fn audit(logs: &[Log]) -> Result<(), Box<dyn Error>> {
    let read = gather(logs, |log| &log.read);
    let refused = gather(logs, |log| &log.refused);
    let expired = gather(logs, |log| &log.expired);
    let delivered = gather(logs, |log| &log.delivered);
    println!(
        "\n{} read: {} refused, {} expired, {} delivered",
        read.len(),
        refused.len(),
        expired.len(),
        delivered.len()
    );
    if read.is_empty() {
        return Err("no order reached the gateway".into());
    }
    let mut settled = [refused, expired, delivered].concat();
    settled.sort_unstable();
    if settled != read {
        return Err("an order was lost or counted twice".into());
    }
    if !keeps_to(ADMISSION, &gather(logs, |log| &log.admitted)) {
        return Err("the workers broke the gateway's limit".into());
    }
    if !keeps_to(VENUE, &gather(logs, |log| &log.paced)) {
        return Err("the queue broke the venue's limit".into());
    }
    println!("Every order is accounted for, and both limits held over every span.");
    Ok(())
}

/// One list from all the logs, sorted.
fn gather<T: Copy + Ord>(logs: &[Log], list: fn(&Log) -> &Vec<T>) -> Vec<T> {
    let mut all: Vec<T> = logs.iter().flat_map(list).copied().collect();
    all.sort_unstable();
    all
}

/// Whether every span of length t holds at most burst + rate·(t + 1 ns) of the sorted grants.
fn keeps_to(quota: Quota, grants: &[(Timestamp, Timestamp)]) -> bool {
    // Nanoseconds are scaled by the rate, so that one permit takes a whole number of them.
    let scaled = |nanos: u64| u128::from(nanos) * u128::from(quota.permits());
    let permit = quota.period().as_nanos();
    let mut paid_off_at = 0;
    grants.iter().all(|(earliest, latest)| {
        paid_off_at = scaled(earliest.as_nanos()).max(paid_off_at) + permit;
        paid_off_at <= scaled(latest.as_nanos() + 1) + u128::from(quota.burst()) * permit
    })
}
