//! The throughput that a hyper client and server on loopback lose with a breaker on each of them.
//!
//! ```sh
//! cargo bench --manifest-path benches/overhead/Cargo.toml --bench loopback
//! ```
//!
//! Three pairs of client and server run short samples in random order: a bare pair, one with
//! breakers, and a second bare pair, whose apparent loss is the measurement noise.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::task::JoinSet;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_breaker::CircuitBreakerLayer;

const TIME_PER_RUNTIME: Duration = Duration::from_secs(17);
const CALLER_COUNT: u64 = 16;
const CALLS_PER_CALLER: u64 = 50;
const CALLS_PER_SAMPLE: u64 = CALLER_COUNT * CALLS_PER_CALLER;
/// Each connection has a small constant bias in speed, so pairs are rebuilt after this many rounds.
const ROUNDS_PER_SETUP: u64 = 10;

/// Spawns the caller tasks of one sample.
type Pair = Box<dyn Fn() -> JoinSet<()>>;

fn main() {
    println!(
        "| runtime | rounds | bare calls/s | lost to the breakers | lost by the bare control |"
    );
    println!("|---|---|---|---|---|");
    let mut two_workers = Builder::new_multi_thread();
    two_workers.worker_threads(2);
    for (name, mut builder) in [
        ("one thread", Builder::new_current_thread()),
        ("two workers", two_workers),
    ] {
        let start = Instant::now();
        let mut rounds = Vec::new();
        let mut rng = fastrand::Rng::with_seed(6);
        while start.elapsed() < TIME_PER_RUNTIME {
            rounds.extend(
                builder
                    .enable_all()
                    .build()
                    .unwrap()
                    .block_on(run_rounds(&mut rng)),
            );
        }
        let [_, rate, _] = compute_median_interval(
            rounds
                .iter()
                .map(|[bare, ..]| CALLS_PER_SAMPLE as f64 / bare),
        );
        let [breaker_loss, control_loss] = [1, 2].map(|pair_index| {
            let [low, loss, high] = compute_median_interval(
                rounds
                    .iter()
                    .map(|times| 100.0 * (1.0 - times[0] / times[pair_index])),
            );
            format!("{loss:.2}% ({low:.2} to {high:.2})")
        });
        println!(
            "| {name} | {} | {rate:.0} | {breaker_loss} | {control_loss} |",
            rounds.len()
        );
    }
    println!("\nLosses are medians over the rounds, with 95% confidence intervals.");
}

/// Returns the lower bound of the median's 95% confidence interval, the median and the upper bound.
fn compute_median_interval(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut sorted: Vec<f64> = values.collect();
    sorted.sort_by(f64::total_cmp);
    let median_index = sorted.len() / 2;
    let half_width = (0.98 * (sorted.len() as f64).sqrt()).ceil() as usize;
    [
        median_index - half_width,
        median_index,
        median_index + half_width,
    ]
    .map(|rank| sorted[rank])
}

/// Returns, for each round, the seconds taken by the bare pair, the breaker pair and the control.
async fn run_rounds(rng: &mut fastrand::Rng) -> Vec<[f64; 3]> {
    let handler = service_fn(async |_| Ok::<_, Infallible>(Response::new(Full::from("hello"))));
    let client_layer = CircuitBreakerLayer::http();
    let server_layer = CircuitBreakerLayer::http().respond_when_open();
    let pairs = [
        build_pair(build_client(), start_server(handler).await),
        build_pair(
            client_layer.layer(build_client()),
            start_server(server_layer.layer(handler)).await,
        ),
        build_pair(build_client(), start_server(handler).await),
    ];

    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS_PER_SETUP {
        let mut order = [0, 1, 2];
        rng.shuffle(&mut order);
        let mut times = [0.0; 3];
        for pair_index in order {
            let start = Instant::now();
            pairs[pair_index]().join_all().await;
            times[pair_index] = start.elapsed().as_secs_f64();
        }
        rounds.push(times);
    }
    for circuit in [client_layer.circuit(), server_layer.circuit()] {
        assert_eq!(
            circuit.snapshot().totals.succeeded,
            rounds.len() as u64 * CALLS_PER_SAMPLE
        );
    }
    // The first round opened the connections.
    rounds.split_off(1)
}

fn build_client() -> Client<HttpConnector, Empty<Bytes>> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(connector)
}

async fn start_server<S>(service: S) -> Uri
where
    S: Service<Request<Incoming>, Response = Response<Full<Bytes>>, Error = Infallible>,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let uri = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    uri.parse().unwrap()
}

fn build_pair<S>(client: S, uri: Uri) -> Pair
where
    S: Service<Request<Empty<Bytes>>, Response = Response<Incoming>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
{
    let run_caller = move |_| {
        let (mut client, uri) = (client.clone().map_err(Into::<BoxError>::into), uri.clone());
        async move {
            for _ in 0..CALLS_PER_CALLER {
                let request = Request::get(uri.clone()).body(Empty::new()).unwrap();
                let client = client.ready().await.unwrap();
                let response = client.call(request).await.unwrap();
                assert_eq!(response.status(), StatusCode::OK);
                response.into_body().collect().await.unwrap();
            }
        }
    };
    Box::new(move || (0..CALLER_COUNT).map(&run_caller).collect())
}
