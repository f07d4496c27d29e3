//! Scripted endpoints behind a balancer, for tests on paused time.

use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PendingRequestsDiscover};
use tower::load_shed::{LoadShed, error::Overloaded};
use tower::util::rng::HasherRng;
use tower::util::{BoxService, service_fn};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_breaker::classify::Errors;
use tower_breaker::{Circuit, CircuitBreakerLayer, CircuitOpen, Outcome, Settings, State};

use crate::support::millis;

#[derive(Clone, Copy)]
pub enum Request {
    Valid,
    /// Fails on every endpoint.
    Poison,
    /// Takes [`LONG_CALL_LATENCY`] on every endpoint.
    Long {
        is_success: bool,
    },
}

/// The response is the index of the endpoint.
pub type Client = BoxService<Request, usize, BoxError>;

#[derive(Clone, Copy, Debug)]
pub struct Behavior {
    pub failure_ratio: f64,
    pub latency: Duration,
    pub failure_latency: Duration,
}

const LONG_CALL_LATENCY: Duration = Duration::from_secs(10);

pub const HEALTHY: Behavior = Behavior {
    failure_ratio: 0.0,
    latency: millis(20),
    failure_latency: millis(2),
};
pub const DEAD: Behavior = HEALTHY.with_failure_ratio(1.0);
pub const HUNG: Behavior = Behavior {
    failure_latency: LONG_CALL_LATENCY,
    ..DEAD
};
pub const SLOW: Behavior = HEALTHY.with_latency(millis(200));

impl Behavior {
    pub const fn with_failure_ratio(self, failure_ratio: f64) -> Self {
        Self {
            failure_ratio,
            ..self
        }
    }

    pub const fn with_latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }
}

#[derive(Debug, Default)]
pub struct ResultCounts {
    /// By endpoint index.
    pub success_counts: Vec<usize>,
    pub failure_count: usize,
    pub refusal_count: usize,
}

pub struct Cluster {
    pub client: Client,
    pub parent: Circuit,
    pub circuits: Vec<Circuit>,
    behaviors: Arc<Mutex<Vec<Behavior>>>,
}

impl Cluster {
    /// Healthy endpoints under `per_endpoint()`, `Balance` and `LoadShed`.
    pub fn new(endpoint_count: usize) -> Self {
        Self::with_settings(endpoint_count, Circuit::builder())
    }

    pub fn with_settings(endpoint_count: usize, settings: Settings) -> Self {
        let (behaviors, endpoints) = build_endpoints(endpoint_count);
        let parent = settings.build().unwrap();
        let layer = CircuitBreakerLayer::new(Errors).with_circuit(parent.clone());
        let layer = layer.per_endpoint();
        let endpoints: Vec<_> = endpoints.into_iter().map(|s| layer.layer(s)).collect();
        let completion = CompleteOnResponse::default();
        let discover = PendingRequestsDiscover::new(ServiceList::new(endpoints), completion);
        let rng = HasherRng::with_hasher(BuildHasherDefault::<DefaultHasher>::new());
        Self {
            client: LoadShed::new(Balance::from_rng(discover, rng)).boxed(),
            parent,
            circuits: layer.circuits(),
            behaviors,
        }
    }

    /// Healthy endpoints in a `Pool`.
    #[cfg(feature = "pool")]
    pub async fn new_pool(endpoint_count: usize) -> Self {
        let (behaviors, endpoints) = build_endpoints(endpoint_count);
        let layer = CircuitBreakerLayer::new(Errors);
        let endpoints = endpoints.into_iter().enumerate();
        let pool = tower_breaker::pool::Pool::from_endpoints(layer, endpoints);
        sleep(millis(1)).await;
        Self {
            parent: pool.circuit().clone(),
            circuits: pool.circuits(),
            client: pool.boxed(),
            behaviors,
        }
    }

    pub fn set_behavior(&self, indices: impl IntoIterator<Item = usize>, behavior: Behavior) {
        for index in indices {
            self.behaviors.lock().unwrap()[index] = behavior;
        }
    }

    pub fn list_unclosed(&self) -> Vec<usize> {
        self.list_indices(|circuit| circuit.state() != State::Closed)
    }

    pub fn list_ever_opened(&self) -> Vec<usize> {
        self.list_indices(|circuit| circuit.snapshot().totals.opened > 0)
    }

    fn list_indices(&self, is_selected: impl Fn(&Circuit) -> bool) -> Vec<usize> {
        let indices = 0..self.circuits.len();
        indices
            .filter(|&index| is_selected(&self.circuits[index]))
            .collect()
    }

    /// Sends `rate` evenly spaced requests per second, and waits for their results.
    pub async fn send_traffic(&mut self, rate: u32, duration: Duration) -> ResultCounts {
        self.send_requests(rate, duration, |_| Request::Valid).await
    }

    pub async fn send_requests(
        &mut self,
        rate: u32,
        duration: Duration,
        build_request: impl Fn(u32) -> Request,
    ) -> ResultCounts {
        let start = Instant::now();
        let mut calls = Vec::new();
        for index in 0..(duration * rate).as_secs() as u32 {
            sleep_until(start + Duration::from_secs(index.into()) / rate).await;
            let client = self.client.ready().await.unwrap();
            calls.push(tokio::spawn(client.call(build_request(index))));
        }
        let mut counts = ResultCounts::default();
        counts.success_counts.resize(self.circuits.len(), 0);
        for result in join_all(calls).await {
            match result.unwrap() {
                Ok(index) => counts.success_counts[index] += 1,
                Err(error) if error.is::<Overloaded>() || error.is::<CircuitOpen>() => {
                    counts.refusal_count += 1;
                }
                Err(_) => counts.failure_count += 1,
            }
        }
        counts
    }
}

/// Without a balancer, gives each of `circuits` that admits it one call per round, of `latency`.
/// `is_failure` takes the indices of the circuit and of the round.
pub async fn record_rounds(
    circuits: &[Circuit],
    round_count: usize,
    latency: Duration,
    is_failure: impl Fn(usize, usize) -> bool,
) {
    for round in 0..round_count {
        let calls: Vec<_> = circuits.iter().map(Circuit::try_acquire).collect();
        sleep(latency).await;
        for (index, call) in calls.into_iter().enumerate() {
            match call {
                Ok(call) if is_failure(index, round) => call.record(Outcome::Failure),
                Ok(call) => call.record(Outcome::Success),
                Err(_) => {}
            }
        }
    }
}

/// Selects `percent` of the rounds, evenly spaced.
pub fn is_round_selected(round: usize, percent: usize) -> bool {
    (round + 1) * percent / 100 > round * percent / 100
}

fn build_endpoints(endpoint_count: usize) -> (Arc<Mutex<Vec<Behavior>>>, Vec<Client>) {
    fastrand::seed(endpoint_count as u64);
    let behaviors = Arc::new(Mutex::new(vec![HEALTHY; endpoint_count]));
    let build_endpoint = |index: usize| {
        let behaviors = behaviors.clone();
        let mut rng = fastrand::Rng::with_seed(index as u64);
        BoxService::new(service_fn(move |request| {
            let behavior = behaviors.lock().unwrap()[index];
            let (is_success, latency) = match request {
                Request::Long { is_success } => (is_success, LONG_CALL_LATENCY),
                Request::Valid if rng.f64() >= behavior.failure_ratio => (true, behavior.latency),
                _ => (false, behavior.failure_latency),
            };
            async move {
                sleep(latency).await;
                is_success
                    .then_some(index)
                    .ok_or_else(|| "scripted failure".into())
            }
        }))
    };
    let endpoints = (0..endpoint_count).map(build_endpoint).collect();
    (behaviors, endpoints)
}
