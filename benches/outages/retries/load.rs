//! Sends seeded traffic through a stack, and simulates a backend with random failures.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use tokio::runtime;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_breaker::CircuitBreakerLayer;

pub const SEED_COUNT: u64 = 5;
pub const TIMEOUT: Duration = Duration::from_secs(1);
const MEAN_LATENCY_SECS: f64 = 0.02;

pub type Client = BoxCloneSyncService<Request<()>, Response<()>, BoxError>;

/// Times are seconds from the start of the run.
pub struct RequestResult {
    pub started_at: f64,
    pub completed_at: f64,
    pub is_success: bool,
}

pub fn run_with_paused_clock<T>(seed: u64, future: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let mut builder = runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(future)
}

/// Sends one GET at each of `arrival_times`, through a random one of `clients`.
pub async fn send_requests(
    clients: &[Client],
    arrival_times: impl Iterator<Item = f64>,
    seed: u64,
) -> Vec<RequestResult> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed + 2 * SEED_COUNT);
    let start = Instant::now();
    let mut tasks = JoinSet::new();
    for started_at in arrival_times {
        sleep_until(start + Duration::from_secs_f64(started_at)).await;
        let client = &clients[rng.random_range(0..clients.len())];
        let call = client.clone().oneshot(Request::new(()));
        tasks.spawn(async move {
            let is_success = call
                .await
                .is_ok_and(|response| response.status().is_success());
            RequestResult {
                started_at,
                completed_at: start.elapsed().as_secs_f64(),
                is_success,
            }
        });
    }
    tasks.join_all().await
}

/// Puts a default breaker and a timeout over `backend`.
pub fn add_breaker(backend: Client) -> Client {
    let stack = ServiceBuilder::new().layer(CircuitBreakerLayer::http());
    Client::new(stack.timeout(TIMEOUT).service(backend))
}

pub fn build_response(status: StatusCode) -> Response<()> {
    let mut response = Response::new(());
    *response.status_mut() = status;
    response
}

/// When the attempts that a backend received arrived.
#[derive(Clone, Default)]
pub struct AttemptLog(Arc<Mutex<Vec<f64>>>);

impl AttemptLog {
    pub fn record_attempt(&self, time: f64) {
        self.0.lock().unwrap().push(time);
    }

    pub fn count_attempts(&self, period: Range<f64>) -> usize {
        let times = self.0.lock().unwrap();
        times.iter().filter(|&time| period.contains(time)).count()
    }
}

#[derive(Clone, Copy)]
pub enum FailureMode {
    Status503,
    Hang,
}

/// Fails each attempt independently, with the probability that `get_failure_ratio` gives its time.
pub fn build_backend(
    mode: FailureMode,
    get_failure_ratio: impl Fn(f64) -> f64 + Clone + Send + Sync + 'static,
    seed: u64,
) -> (Client, AttemptLog) {
    let rng = Xoshiro256PlusPlus::seed_from_u64(seed + SEED_COUNT);
    let (rng, log, start) = (
        Arc::new(Mutex::new(rng)),
        AttemptLog::default(),
        Instant::now(),
    );
    let backend_log = log.clone();
    let backend = tower::service_fn(move |_| {
        let time = start.elapsed().as_secs_f64();
        backend_log.record_attempt(time);
        let mut rng = rng.lock().unwrap();
        let latency = MEAN_LATENCY_SECS * (1.0 + rng.sample::<f64, _>(Exp1)) / 2.0;
        let is_failure = rng.random_bool(get_failure_ratio(time));
        async move {
            sleep(Duration::from_secs_f64(latency)).await;
            Ok::<_, Infallible>(build_response(match (is_failure, mode) {
                (false, _) => StatusCode::OK,
                (true, FailureMode::Status503) => StatusCode::SERVICE_UNAVAILABLE,
                (true, FailureMode::Hang) => std::future::pending().await,
            }))
        }
    });
    (Client::new(backend.map_err(BoxError::from)), log)
}

/// Sums each of the counts that `simulate` returns over all seeds.
pub fn sum_over_seeds<const N: usize>(simulate: impl Fn(u64) -> [usize; N]) -> [f64; N] {
    (0..SEED_COUNT)
        .map(simulate)
        .fold([0.0; N], |sums, counts| {
            std::array::from_fn(|index| sums[index] + counts[index] as f64)
        })
}
