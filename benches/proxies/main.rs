//! The same five backends on loopback behind `Pool`, HAProxy and nginx.
//!
//! `cargo bench --bench proxies --features pool` takes about four minutes. A proxy that is not
//! installed is skipped.

mod backend;
mod proxy;

use std::env;
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use futures_util::future::try_join_all;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::time::{Instant, interval, timeout};
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceExt};
use tower_breaker::CircuitBreakerLayer;
use tower_breaker::pool::Pool;

use self::backend::{Backends, Fault, FaultKind};
use self::proxy::{Proxy, ProxyKind};

const REQUESTS_PER_SECOND: u32 = 200;
const WARM_UP_SECONDS: u32 = 3;
const FAULT_SECONDS: u32 = 40;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

#[rustfmt::skip]
const FAULTS: [Fault; 5] = [
    Fault { name: "1 of 5 closes every connection", backend_count: 1, kind: FaultKind::Disconnect(1.0) },
    Fault { name: "1 of 5 returns 503 to 30%", backend_count: 1, kind: FaultKind::Unavailable(0.3) },
    Fault { name: "1 of 5 is 10x slower", backend_count: 1, kind: FaultKind::Slowdown(10) },
    Fault { name: "all 5 return 503 to 60%", backend_count: 5, kind: FaultKind::Unavailable(0.6) },
    Fault { name: "all 5 close 20% of connections", backend_count: 5, kind: FaultKind::Disconnect(0.2) },
];

const CANDIDATES: [(&str, Option<ProxyKind>); 3] = [
    ("Pool", None),
    ("HAProxy", Some(ProxyKind::Haproxy)),
    ("nginx", Some(ProxyKind::Nginx)),
];

type HttpClient = BoxCloneService<Request<Body>, Response<Incoming>, BoxError>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    for fault in FAULTS {
        let request_count = REQUESTS_PER_SECOND * FAULT_SECONDS;
        println!(
            "\n{}: {request_count} requests in {FAULT_SECONDS} s",
            fault.name
        );
        let runs = CANDIDATES.map(|(_, proxy_kind)| run_candidate(proxy_kind, fault));
        for ((name, _), summary) in CANDIDATES.iter().zip(try_join_all(runs).await?) {
            println!("  {name:8} {summary}");
        }
    }
    Ok(())
}

/// Each candidate has its own copy of the backends, so that all of them can run at once.
async fn run_candidate(proxy_kind: Option<ProxyKind>, fault: Fault) -> Result<String, BoxError> {
    let backends = Backends::start_servers().await?;
    let (client, _proxy) = match proxy_kind {
        None => (build_pool_client(&backends.addresses), None),
        Some(kind) => match Proxy::start_process(kind, &backends.addresses).await? {
            Some(proxy) => (build_http_client(proxy.address), Some(proxy)),
            None => return Ok("skipped: not installed".to_owned()),
        },
    };
    send_requests(&client, WARM_UP_SECONDS).await?;
    backends.inject_fault(fault);
    let results = send_requests(&client, FAULT_SECONDS).await?;

    let mut latencies: Vec<_> = results.iter().flatten().collect();
    latencies.sort_unstable();
    let failure_count = results.len() - latencies.len();
    let p99_latency = latencies.get(latencies.len() * 99 / 100);
    let p99_text = p99_latency.map_or("none".to_owned(), |latency| format!("{latency:.0?}"));
    Ok(format!(
        "{failure_count:>5} failed, p99 of successes {p99_text}"
    ))
}

/// Returns the latency of each request, or `None` for one that failed.
async fn send_requests(
    client: &HttpClient,
    second_count: u32,
) -> Result<Vec<Option<Duration>>, BoxError> {
    let mut ticks = interval(Duration::from_secs(1) / REQUESTS_PER_SECOND);
    let mut calls = Vec::new();
    for _ in 0..REQUESTS_PER_SECOND * second_count {
        ticks.tick().await;
        let response = timeout(REQUEST_TIMEOUT, client.clone().oneshot(Request::default()));
        let sent_at = Instant::now();
        calls.push(tokio::spawn(async move {
            let status = response.await.ok()?.ok()?.status();
            status.is_success().then(|| sent_at.elapsed())
        }));
    }
    Ok(try_join_all(calls).await?)
}

fn build_pool_client(addresses: &[SocketAddr]) -> HttpClient {
    let endpoints = (addresses.iter()).map(|&address| (address, build_http_client(address)));
    BoxCloneService::new(Pool::from_endpoints(CircuitBreakerLayer::http(), endpoints))
}

/// Returns a client that sends every request to `address`.
fn build_http_client(address: SocketAddr) -> HttpClient {
    let uri: Uri = format!("http://{address}/")
        .parse()
        .expect("a socket address is an authority");
    let client = Client::builder(TokioExecutor::new()).build_http();
    let set_uri = move |mut request: Request<Body>| {
        *request.uri_mut() = uri.clone();
        request
    };
    BoxCloneService::new(client.map_request(set_uri).map_err(BoxError::from))
}
