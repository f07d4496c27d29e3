//! The breakers under comparison. Peers are models of published defaults, not the libraries.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use tower::{BoxError, Layer, ServiceBuilder, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer, DroppedCalls, Settings, Window, classify};

use crate::call::{ScriptedResult, Timeout};
use crate::client::{Client, call_backend};
use crate::model::{self, FailureThreshold, ModelSettings};

#[derive(Clone, Copy)]
pub struct Candidate {
    pub name: &'static str,
    pub role: Role,
    /// The breaker's own timeout, which also cancels calls that would succeed.
    pub timeout: Timeout,
    pub build_client: fn() -> Client,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// This crate. Reports require it to be the first candidate.
    Subject,
    /// The defaults of another library, with no timeout that cancels calls.
    Peer,
    /// A baseline that is excluded from the choice of the best peer.
    Reference,
}

impl Candidate {
    const fn new(name: &'static str, role: Role, build_client: fn() -> Client) -> Self {
        Self {
            name,
            role,
            timeout: Timeout::None,
            build_client,
        }
    }
}

pub const TOWER_BREAKER: Candidate = Candidate::new("tower-breaker", Role::Subject, || {
    build_layered_client(Circuit::builder())
});

pub const TOWER_BREAKER_SERVER: Candidate = Candidate {
    build_client: build_server_client,
    ..TOWER_BREAKER
};

pub const OTHERS: [Candidate; 7] = [
    NO_BREAKER,
    RESILIENCE4J,
    POLLY,
    HYSTRIX,
    GOBREAKER,
    LINKERD,
    TUNED_BASELINE,
];

pub const NO_BREAKER: Candidate = Candidate::new("no breaker", Role::Reference, || {
    Client::new(service_fn(call_backend))
});

const RESILIENCE4J: Candidate = Candidate::new("resilience4j", Role::Peer, || {
    model::build_client(ModelSettings {
        open_threshold: FailureThreshold::new(50, 100),
        reopen_threshold: FailureThreshold::new(5, 10),
        initial_wait: Duration::from_secs(60),
        max_wait: Duration::from_secs(60),
    })
});

/// The model ignores a dropped call. That favours Polly, which counts one as a success.
const POLLY: Candidate = Candidate::new("Polly 8", Role::Peer, || {
    let window = Window::Time(Duration::from_secs(30));
    let settings = build_fixed_settings(5, DroppedCalls::Ignore);
    build_layered_client(settings.failure_rate(0.1, window, 100))
});

/// The model counts a dropped call as a failure, in place of Hystrix's built-in timeout.
pub const HYSTRIX: Candidate = Candidate::new("Hystrix", Role::Peer, || {
    let window = Window::Time(Duration::from_secs(10));
    let settings = build_fixed_settings(5, DroppedCalls::Fail);
    build_layered_client(settings.failure_rate(0.5, window, 20))
});

pub const HYSTRIX_WITH_TIMEOUT: Candidate = Candidate {
    name: "Hystrix, 1 s timeout",
    role: Role::Reference,
    timeout: Timeout::Inner(1.0),
    ..HYSTRIX
};

const GOBREAKER: Candidate = Candidate::new("gobreaker", Role::Peer, || {
    build_layered_client(build_fixed_settings(60, DroppedCalls::Fail).consecutive_failures(6))
});

const LINKERD: Candidate = Candidate::new("Linkerd", Role::Peer, || {
    model::build_client(ModelSettings {
        open_threshold: FailureThreshold::new(7, 7),
        reopen_threshold: FailureThreshold::new(1, 1),
        initial_wait: Duration::from_secs(1),
        max_wait: Duration::from_secs(60),
    })
});

/// A consecutive-failure breaker whose threshold and wait are fitted to the tuning incidents.
const TUNED_BASELINE: Candidate = Candidate::new("tuned baseline", Role::Reference, || {
    build_layered_client(build_fixed_settings(1, DroppedCalls::Ignore).consecutive_failures(8))
});

/// Returns settings with a fixed wait and a single probe that has no timeout.
fn build_fixed_settings(wait_secs: u64, dropped_calls: DroppedCalls) -> Settings {
    Circuit::builder()
        .wait(Duration::from_secs(wait_secs))
        .probes(1)
        .successes_to_close(1)
        .probe_timeout(Duration::MAX)
        .dropped_calls(dropped_calls)
}

fn build_layered_client(settings: Settings) -> Client {
    let circuit = settings.build().expect("the settings are valid");
    let layer = CircuitBreakerLayer::new(classify::Errors).with_circuit(circuit);
    Client::new(layer.layer(service_fn(call_backend)))
}

/// Returns a client of an HTTP handler that is behind `respond_when_open()`.
fn build_server_client() -> Client {
    let handle_request = |request: Request<ScriptedResult>| {
        call_backend(request.into_body()).map(|result| {
            let mut response = Response::new(());
            if result.is_err() {
                *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
            }
            Ok::<_, Infallible>(response)
        })
    };
    let check_status = |Ok(response): Result<Response<()>, Infallible>| match response.status() {
        StatusCode::OK => Ok(()),
        _ => Err(BoxError::from(std::fmt::Error)),
    };
    let service = ServiceBuilder::new()
        .map_request(Request::new)
        .map_result(check_status)
        .layer(CircuitBreakerLayer::http().respond_when_open())
        .service_fn(handle_request);
    Client::new(service)
}

/// Returns the index of the peer with the lowest cost. `get_cost` takes an index of `candidates`.
pub fn find_best_peer(candidates: &[Candidate], get_cost: impl Fn(usize) -> f64) -> Option<usize> {
    (0..candidates.len())
        .filter(|&index| candidates[index].role == Role::Peer)
        .min_by(|&a, &b| get_cost(a).total_cmp(&get_cost(b)))
}

/// Prints a score for each index of `candidates`. A lower score is better.
pub fn print_scores(candidates: &[Candidate], compute_score: impl Fn(usize) -> f64) {
    let best_peer_index = find_best_peer(candidates, &compute_score);
    println!("{:<22}{:>8}{:>15}", "", "score", "ours / theirs");
    for (index, candidate) in candidates.iter().enumerate() {
        let score = compute_score(index);
        print!("{:<22}{score:>8.2}", candidate.name);
        if candidate.role != Role::Subject && score > 0.0 {
            print!("{:>15.3}", compute_score(0) / score);
        }
        if best_peer_index == Some(index) {
            print!("   best peer");
        }
        println!();
    }
}
