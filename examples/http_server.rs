//! A game's API on axum, with tiers, costs and headers. It calls itself a few times, and ends.
//!
//! Run it with `cargo run --example http_server --features axum`.

use std::error::Error;
use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::response::IntoResponse;
use axum::routing::get;
use http::Request;
use http::request::Parts;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use penstock::tower::{Headers, Policy, RateLimitLayer};
use penstock::{Bulkhead, Keyed, Quota, Tiered};
use tokio::net::TcpListener;

const FREE: usize = 0;
const PREMIUM: usize = 1;

struct Player {
    id: u64,
    tier: usize,
}

/// Stands in for a session store. Only a checked login may become a key.
fn player(request: &Parts) -> Option<Player> {
    match request.headers.get("authorization")?.as_bytes() {
        b"Bearer ada" => Some(Player { id: 1, tier: FREE }),
        b"Bearer bob" => Some(Player { id: 2, tier: PREMIUM }),
        _ => None,
    }
}

fn app() -> Router {
    let guests = Policy::by_address(Keyed::new(Quota::per_minute(2), 100_000))
        .exempt(|request| player(request).is_some())
        .with_name("guest");

    let tiers = Tiered::<u64>::new(&[Quota::per_minute(10), Quota::per_minute(100)], 100_000);
    let players = Policy::by_key(tiers, |request| Some(player(request)?.id))
        .allow_missing_key()
        .with_tier(|request| player(request).map_or(FREE, |player| player.tier))
        .with_cost(|request| if request.uri.path() == "/match" { 5 } else { 1 })
        .with_name("player");

    let limits = RateLimitLayer::new(guests)
        .and(players)
        .exempt(|request| request.uri.path() == "/health")
        .with_headers(Headers::Draft12)
        .with_bulkhead(Bulkhead::new(1_000))
        .on_refusal(|refusal, _| (refusal.status(), format!("{refusal}\n")).into_response());

    Router::new()
        .route("/login", get(async || "welcome"))
        .route("/match", get(async || "searching"))
        .route("/health", get(async || "ok"))
        .layer(limits)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let server = listener.local_addr()?;
    // The connect info is how the layer learns each peer's address.
    let app = app().into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());

    let client = Client::builder(TokioExecutor::new()).build_http();
    println!(
        "{:<6} {:<8} {:<6} {:<22} {:<22} Retry-After",
        "who", "path", "status", "RateLimit-Policy", "RateLimit"
    );
    for (who, path, times) in [
        ("guest", "/login", 3),
        ("guest", "/health", 1),
        ("ada", "/match", 3),
        ("bob", "/match", 3),
    ] {
        for _ in 0..times {
            let request = Request::get(format!("http://{server}{path}"))
                .header("authorization", format!("Bearer {who}"));
            let response = client.request(request.body(Body::empty())?).await?;
            let [policy, left, wait] =
                ["ratelimit-policy", "ratelimit", "retry-after"].map(|name| {
                    response
                        .headers()
                        .get(name)
                        .and_then(|value| value.to_str().ok())
                        .unwrap_or("-")
                });
            let status = response.status().as_u16();
            println!("{who:<6} {path:<8} {status:<6} {policy:<22} {left:<22} {wait}");
        }
    }
    Ok(())
}
