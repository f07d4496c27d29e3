//! One run of a scenario behind one balancer, on a paused clock.

use std::hash::{BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use tokio::runtime;
use tokio::time::{Instant, sleep, sleep_until};
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PendingRequestsDiscover};
use tower::load_shed::LoadShed;
use tower::util::rng::HasherRng;
use tower::util::{BoxService, service_fn};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_breaker::classify::Errors;
use tower_breaker::pool::Pool;
use tower_breaker::{Circuit, CircuitBreakerLayer, State};

use super::scenarios::{HEALTHY_DURATION, LONG_CALL_FACTOR, Scenario, ScriptedRequest};
use super::sweep_model::{ModelEndpoint, SweepModel, SweepPolicy};
use crate::arrivals::generate_poisson_arrivals;

/// The number of ejected endpoints is read once in this many seconds.
const EJECTION_SAMPLE_INTERVAL: f64 = 0.25;

pub type ScriptedService = BoxService<ScriptedRequest, (), BoxError>;
type EjectionCounter = Box<dyn Fn() -> usize>;

#[derive(Clone, Copy)]
pub enum Candidate {
    NoBreaker,
    Model(SweepPolicy),
    PerEndpoint,
    Pool,
}

pub struct RunResult {
    /// Requests that failed or were refused, although some endpoint would have served them.
    pub avoidable_failure_count: usize,
    /// In seconds, of the successful requests that arrived during the incident.
    pub p99_latency: f64,
    /// The mean fraction of the endpoints that were ejected.
    pub ejected_ratio: f64,
}

pub fn run_scenario(candidate: Candidate, scenario: Scenario, rate: f64, seed: u64) -> RunResult {
    fastrand::seed(seed);
    let mut builder = runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build();
    let runtime = runtime.expect("a runtime without I/O always builds");
    runtime.block_on(send_requests(candidate, scenario, rate, seed))
}

async fn send_requests(
    candidate: Candidate,
    scenario: Scenario,
    rate: f64,
    seed: u64,
) -> RunResult {
    let (mut client, count_ejected) = build_client(candidate, scenario);
    let mut rng = fastrand::Rng::with_seed(!seed);
    let start = Instant::now();
    let end_time = 2.0 * HEALTHY_DURATION + scenario.incident_duration;
    let mut calls = Vec::new();
    let mut ejected_counts = Vec::new();
    for arrival_time in generate_poisson_arrivals(rate, seed).take_while(|&time| time < end_time) {
        sleep_until(start + Duration::from_secs_f64(arrival_time)).await;
        let sample_count = (arrival_time / EJECTION_SAMPLE_INTERVAL) as usize;
        ejected_counts.resize_with(sample_count, &count_ejected);
        let is_long_call = rng.f64() < scenario.long_call_ratio;
        let latency_factor = if is_long_call { LONG_CALL_FACTOR } else { 1.0 };
        let request = ScriptedRequest {
            arrival_time,
            failure_draw: rng.f64(),
            latency_ratio: latency_factor * (0.5 - 0.5 * (1.0 - rng.f64()).ln()),
        };
        let sent_at = Instant::now();
        let ready_client = client.ready().await.expect("no candidate fails poll_ready");
        let response = ready_client.call(request);
        let latency = tokio::spawn(async move { response.await.ok().map(|()| sent_at.elapsed()) });
        calls.push((request, latency));
    }

    let mut avoidable_failure_count = 0;
    let mut latencies = Vec::new();
    for (request, latency) in calls {
        let is_served_by = |index| scenario.compute_response(index, request).is_success;
        match latency.await.expect("a call panicked") {
            Some(latency) if scenario.is_in_incident(request.arrival_time) => {
                latencies.push(latency);
            }
            None if (0..scenario.endpoint_count).any(is_served_by) => avoidable_failure_count += 1,
            _ => {}
        }
    }
    latencies.sort_unstable();
    let p99_latency = latencies.get(latencies.len() * 99 / 100);
    let sampled_endpoint_count = ejected_counts.len() * scenario.endpoint_count;
    RunResult {
        avoidable_failure_count,
        p99_latency: p99_latency.map_or(f64::NAN, Duration::as_secs_f64),
        ejected_ratio: ejected_counts.iter().sum::<usize>() as f64 / sampled_endpoint_count as f64,
    }
}

fn build_client(candidate: Candidate, scenario: Scenario) -> (ScriptedService, EjectionCounter) {
    let endpoints = (0..scenario.endpoint_count).map(|index| build_endpoint(scenario, index));
    let layer = CircuitBreakerLayer::new(Errors).per_endpoint();
    let count_unclosed = {
        let layer = layer.clone();
        let is_unclosed = |circuit: &Circuit| circuit.state() != State::Closed;
        Box::new(move || layer.circuits().into_iter().filter(is_unclosed).count())
    };
    match candidate {
        Candidate::NoBreaker => (build_balancer(endpoints), Box::new(|| 0)),
        Candidate::Model(policy) => {
            let model = SweepModel::spawn_sweeps(policy, scenario.endpoint_count);
            let balancer = build_balancer(endpoints.enumerate().map(|(index, service)| {
                let model = model.clone();
                ModelEndpoint {
                    model,
                    index,
                    service,
                }
            }));
            (balancer, Box::new(move || model.count_ejected()))
        }
        Candidate::PerEndpoint => {
            let balancer = build_balancer(endpoints.map(|service| layer.layer(service)));
            (balancer, count_unclosed)
        }
        Candidate::Pool => {
            let pool = Pool::from_endpoints(layer, endpoints.enumerate());
            (pool.boxed(), count_unclosed)
        }
    }
}

fn build_endpoint(scenario: Scenario, index: usize) -> ScriptedService {
    BoxService::new(service_fn(move |request| async move {
        let response = scenario.compute_response(index, request);
        sleep(Duration::from_secs_f64(response.latency)).await;
        response.is_success.ok_or_else(|| "scripted failure".into())
    }))
}

fn build_balancer<S>(endpoints: impl Iterator<Item = S>) -> ScriptedService
where
    S: Service<ScriptedRequest, Response = (), Error = BoxError, Future: Send> + Send + 'static,
{
    let endpoints = ServiceList::new(endpoints.collect::<Vec<_>>());
    let discover = PendingRequestsDiscover::new(endpoints, CompleteOnResponse::default());
    let rng = HasherRng::with_hasher(BuildHasherDefault::<DefaultHasher>::new());
    LoadShed::new(Balance::from_rng(discover, rng)).boxed()
}
