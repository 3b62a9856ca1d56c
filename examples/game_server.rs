//! A 64 Hz UDP game server that honest players share with a cheater and a handshake flood.
//!
//! Each player has a limit on packets in and on bytes out, and each address on handshakes. The game
//! loop stalls for 1.5 s in mid-match. Packets are judged by when they arrived, not by when the loop got
//! to them, so the backlog does not look like a burst.
//!
//! Everything stays on loopback: a handshake of the flood carries the address that it pretends to
//! come from. Run it with `cargo run --release --example game_server`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::thread;
use std::time::Duration;

use penstock::{IpKey, Keyed, Quota, Reason, Timestamp};

const TICK: Duration = Duration::from_nanos(1_000_000_000 / 64);
const MATCH: Duration = Duration::from_secs(4);
const STALL: Duration = Duration::from_millis(1_500);

const PACKETS_IN: Quota = Quota::per_second(80).with_burst(16);
const BYTES_OUT: Quota = Quota::per_second(12_800).with_burst(2_000);
const HANDSHAKES: Quota = Quota::per_minute(6).with_burst(2);
const ADDRESS_CAPACITY: usize = 1_000;

const PLAYERS: usize = 5;
const CHEATER: usize = 0;
const CHEATS_PER_TICK: usize = 24;
const FLOOD_PER_TICK: usize = 40;
const SNAPSHOT: [u8; 200] = [0; 200];

/// A kind, and for a handshake the IPv4 address that it pretends to come from.
type Message = [u8; 5];
const HANDSHAKE: u8 = 0;
const INPUT: u8 = 1;
const END_OF_TICK: u8 = 2;
const END_OF_MATCH: u8 = 3;

struct Packet {
    message: Message,
    from: SocketAddr,
    arrived: Timestamp,
}

#[derive(Clone, Copy, Default)]
struct Score {
    inputs: u64,
    snapshots: u64,
}

struct Server {
    packets_in: Keyed<usize>,
    bytes_out: Keyed<usize>,
    handshakes: Keyed<IpKey>,
    seats: Vec<SocketAddr>,
    scores: [Score; PLAYERS],
    audit: [PlainBucket; 2],
    flood: u64,
    crowded_out: u64,
}

impl Server {
    fn new() -> Self {
        Self {
            packets_in: Keyed::new(PACKETS_IN, PLAYERS),
            bytes_out: Keyed::new(BYTES_OUT, PLAYERS),
            handshakes: Keyed::new(HANDSHAKES, ADDRESS_CAPACITY),
            seats: Vec::with_capacity(PLAYERS),
            scores: [Score::default(); PLAYERS],
            audit: Default::default(),
            flood: 0,
            crowded_out: 0,
        }
    }

    /// Runs the game loop until the receiver has gone and its last packet is served.
    fn run(&mut self, socket: &UdpSocket, inbox: &Receiver<Packet>) -> io::Result<()> {
        let mut stall_at = Some(Timestamp::now() + Duration::from_secs(1));
        loop {
            match inbox.try_recv() {
                Ok(packet) => match packet.message {
                    [HANDSHAKE, address @ ..] => self.handshake(address.into(), &packet),
                    _ => self.input(socket, &packet)?,
                },
                Err(TryRecvError::Empty) => {
                    let stalls = stall_at.take_if(|at| *at <= Timestamp::now()).is_some();
                    thread::sleep(if stalls { STALL } else { TICK });
                }
                Err(TryRecvError::Disconnected) => return Ok(()),
            }
        }
    }

    fn handshake(&mut self, address: Ipv4Addr, packet: &Packet) {
        let has_seats = self.seats.len() < PLAYERS;
        self.flood += u64::from(!has_seats);
        match self.handshakes.try_acquire_at(&IpKey::from(address), 1, packet.arrived) {
            Ok(()) if has_seats => self.seats.push(packet.from),
            Err(denied) if denied.reason() == Reason::Crowded => self.crowded_out += 1,
            _ => {}
        }
    }

    fn input(
        &mut self,
        socket: &UdpSocket,
        &Packet { from, arrived, .. }: &Packet,
    ) -> io::Result<()> {
        let Some(player) = self.seats.iter().position(|&seat| seat == from) else { return Ok(()) };
        if player == CHEATER && self.audit[0].offer(PACKETS_IN, 1, arrived) {
            self.audit[1].offer(BYTES_OUT, SNAPSHOT.len() as u32, arrived);
        }
        if self.packets_in.try_acquire_at(&player, 1, arrived).is_err() {
            return Ok(());
        }
        self.scores[player].inputs += 1;
        if self.bytes_out.try_acquire_at(&player, SNAPSHOT.len() as u64, arrived).is_ok() {
            socket.send_to(&SNAPSHOT, from)?;
            self.scores[player].snapshots += 1;
        }
        Ok(())
    }
}

/// Stamps each packet as it arrives, whatever the game loop is doing.
fn receive(socket: &UdpSocket, inbox: &SyncSender<Packet>) -> io::Result<()> {
    loop {
        let mut message = Message::default();
        let (_, from) = socket.recv_from(&mut message)?;
        match message[0] {
            END_OF_MATCH => return Ok(()),
            END_OF_TICK => _ = socket.send_to(&message, from)?,
            _ => _ = inbox.send(Packet { message, from, arrived: Timestamp::now() }),
        }
    }
}

/// Plays all the clients, and tells how many ticks they played.
fn play(players: &[UdpSocket], flood: &UdpSocket) -> io::Result<u64> {
    let handshake = |socket: &UdpSocket, address: u32| {
        let [a, b, c, d] = address.to_be_bytes();
        socket.send(&[HANDSHAKE, a, b, c, d])
    };
    let mut addresses = Ipv4Addr::new(10, 0, 0, 1).to_bits()..;
    for (player, address) in players.iter().zip(&mut addresses) {
        handshake(player, address)?;
    }
    let (end, mut ticks) = (Timestamp::now() + MATCH, 0);
    while Timestamp::now() < end {
        for (player, socket) in players.iter().enumerate() {
            for _ in 0..if player == CHEATER { CHEATS_PER_TICK } else { 1 } {
                socket.send(&[INPUT])?;
            }
        }
        for address in addresses.by_ref().take(FLOOD_PER_TICK) {
            handshake(flood, address)?;
        }
        // Waiting for the echo keeps a busy machine from dropping packets or stamping them in bunches.
        flood.send(&[END_OF_TICK])?;
        flood.recv(&mut Message::default())?;
        ticks += 1;
        thread::sleep(TICK);
    }
    flood.send(&[END_OF_MATCH])?;
    Ok(ticks)
}

fn main() -> io::Result<()> {
    let bind = || {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_read_timeout(Some(Duration::from_secs(4))).map(|()| socket)
    };
    let socket = bind()?;
    let connect =
        || bind().and_then(|client| client.connect(socket.local_addr()?).map(|()| client));
    let players = (0..PLAYERS).map(|_| connect()).collect::<io::Result<Vec<_>>>()?;
    let flood = connect()?;
    let mut server = Server::new();
    // Room for the backlog, so that the stall does not hold up the stamping.
    let (to_inbox, inbox) = sync_channel(16_384);

    let (ticks, allocated) = thread::scope(|scope| {
        let socket = &socket;
        let receiver = scope.spawn(move || receive(socket, &to_inbox));
        let clients = scope.spawn(|| play(&players, &flood));
        let before = ALLOCATED.get();
        server.run(socket, &inbox)?;
        let allocated = ALLOCATED.get() - before;
        receiver.join().unwrap()?;
        io::Result::Ok((clients.join().unwrap()?, allocated))
    })?;

    for (player, score) in server.scores.iter().enumerate().filter(|&(id, _)| id != CHEATER) {
        println!(
            "player {player}: {} of {ticks} inputs, {} snapshots",
            score.inputs, score.snapshots
        );
        assert_eq!([score.inputs, score.snapshots], [ticks; 2], "an honest player lost packets");
    }
    let (Score { inputs, snapshots }, sent) =
        (server.scores[CHEATER], ticks * CHEATS_PER_TICK as u64);
    let allowed = server.audit.map(|bucket| bucket.passed);
    println!(
        "cheater: {inputs} of {sent} inputs, {snapshots} snapshots; the quotas allow {allowed:?}"
    );
    assert_eq!([inputs, snapshots], allowed, "the cheater did not get exactly its quotas");
    println!("flood: {} addresses, {} crowded out", server.flood, server.crowded_out);
    println!("memory: the game loop allocated {allocated} bytes");
    assert_eq!(allocated, 0, "memory grew");
    Ok(())
}

/// A second opinion on what a quota allows, with permits counted as the time they take to refill.
#[derive(Default)]
struct PlainBucket {
    owed: Duration,
    updated: Timestamp,
    passed: u64,
}

impl PlainBucket {
    fn offer(&mut self, quota: Quota, n: u32, now: Timestamp) -> bool {
        let permit = quota.period() / quota.permits() as u32;
        self.owed = self.owed.saturating_sub(now.saturating_duration_since(self.updated));
        self.updated = now;
        let passes = self.owed + permit * n <= permit * quota.burst() as u32;
        if passes {
            self.owed += permit * n;
            self.passed += 1;
        }
        passes
    }
}

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

/// Counts the bytes that each thread has ever allocated.
struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[allow(unsafe_code)]
// SAFETY: every call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().wrapping_add(layout.size()));
        // SAFETY: the caller has made the same promises to us.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
