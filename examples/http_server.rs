//! An axum server behind `limit_req`. It sends itself six requests at once, and ends.
//!
//! Run it with `cargo run --example http_server --features axum`.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use axum::Router;
use axum::routing::get;
use futures_util::future::try_join_all;
use penstock::tower::LimitReqLayer;
use penstock::{Delay, LimitReq, Quota};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[tokio::main]
async fn main() -> io::Result<()> {
    // limit_req_zone $binary_remote_addr zone=one:10m rate=2r/s;
    // limit_req zone=one burst=3 delay=1;
    let zone = LimitReq::new(Quota::per_second(2), 3, Delay::After(1), 100_000);
    let app = Router::new().route("/", get(async || "hello")).layer(LimitReqLayer::new(zone));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    // The connect info is how the layer learns each peer's address.
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());

    println!("Two requests go at once, two are delayed and two are rejected:");
    try_join_all((0..6).map(|_| visit(address))).await?;
    Ok(())
}

async fn visit(server: SocketAddr) -> io::Result<()> {
    let start = Instant::now();
    let mut connection = TcpStream::connect(server).await?;
    connection.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").await?;
    let mut response = String::new();
    connection.read_to_string(&mut response).await?;

    let of_interest = |line: &&str| line.starts_with("HTTP/") || line.starts_with("retry-after");
    let summary: Vec<_> = response.lines().filter(of_interest).collect();
    println!("{:>5} ms  {}", start.elapsed().as_millis(), summary.join(", "));
    Ok(())
}
