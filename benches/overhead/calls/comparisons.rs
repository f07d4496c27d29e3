//! The rows that compare this crate with its peers.

use std::hint::black_box;
use std::time::Duration;

use http::{Request, Response, Uri};
use seatbelt::breaker::BreakerId;
use tower::{BoxError, Layer, Service, service_fn};
use tower_breaker::classify::Errors;
use tower_breaker::{Circuit, CircuitBreakerLayer, Window};
use tower_resilience_circuitbreaker::SlidingWindowType::{CountBased, TimeBased};

use crate::backend::{
    BackendService, BackpressureBackend, MockBackend, MockRequest, PendingOnce, build_open_circuit,
    send_call, wrap_with_breaker,
};
use crate::loads::Load::{self, Cancellations, Cloning, Healthy, PartialFailure};
use crate::loads::Threads::{One, Two};
use crate::loads::{build_healthy_candidate, cycle_items, shuffle_indices};
use crate::peers::{
    self, FAILSAFE, RECLOSER, RESILIENCE, SEATBELT, WINDOW_CALL_COUNT, WINDOW_TIME,
};
use crate::row::{BARE, Row, TOWER_BREAKER};
use crate::sampling::Candidate;

const MAX_KEY_COUNT: u32 = 100_000;

pub fn build_rows() -> Vec<Row> {
    let build_default_row = |name, load| {
        Row::new(name, move || {
            compare_all(load, MockBackend, Circuit::default)
        })
        .with_peer(FAILSAFE)
    };
    let build_refusal_row = |name, load| {
        Row::new(name, move || {
            compare_all(load, MockBackend, build_open_circuit)
        })
        .with_peer(SEATBELT)
    };
    vec![
        build_default_row("healthy call", Healthy(One)),
        build_default_row("healthy call, two threads", Healthy(Two)),
        build_default_row("clone, then call", Cloning(One)),
        build_default_row("clone, then call, two threads", Cloning(Two)),
        build_default_row("1 in 1,000 cancelled", Cancellations(One)),
        build_default_row("1 in 1,000 cancelled, two threads", Cancellations(Two)),
        build_default_row("10% failing", PartialFailure(One)),
        build_default_row("10% failing, two threads", PartialFailure(Two)),
        build_default_row("1,000 calls in flight", Load::Concurrent),
        build_default_row("timed call, 500 calls/s", Load::LowRate),
        Row::new("inner poll_ready pending", compare_backpressure).with_peer(FAILSAFE),
        Row::new("slow-call limit set", compare_slow_call_limit).with_peer(FAILSAFE),
        build_refusal_row("refusal", Load::Refusals),
        build_refusal_row("refusal in a task", Load::RefusalsInTask),
        Row::new("time window", compare_time_windows).with_peer(FAILSAFE),
        Row::new("count window", compare_count_windows).with_peer(RECLOSER),
        Row::new("keyed: 10 keys", || compare_keys(10)).with_peer(SEATBELT),
        Row::new("keyed: 100,000 keys", || compare_keys(MAX_KEY_COUNT)).with_peer(SEATBELT),
        Row::new("keyed: 10 hosts", || compare_hosts(10)).with_peer(SEATBELT),
        Row::new("keyed: 100,000 hosts", || compare_hosts(MAX_KEY_COUNT)).with_peer(SEATBELT),
    ]
}

/// Puts each breaker in front of `backend`, under the same `load`.
fn compare_all(
    load: Load,
    backend: impl BackendService,
    build_circuit: fn() -> Circuit,
) -> Vec<Candidate> {
    let bare_load = match load {
        // A backend with no breaker cannot refuse.
        Load::Refusals | Load::RefusalsInTask => Healthy(One),
        _ => load,
    };
    vec![
        bare_load.build_candidate(BARE, || backend),
        load.build_candidate(FAILSAFE, || peers::build_failsafe(backend)),
        load.build_candidate(RECLOSER, || peers::build_recloser(backend)),
        load.build_candidate(SEATBELT, || peers::build_seatbelt(backend)),
        load.build_candidate(RESILIENCE, || peers::build_resilience(backend, CountBased)),
        load.build_candidate(TOWER_BREAKER, || {
            wrap_with_breaker(backend, build_circuit())
        }),
    ]
}

fn compare_backpressure() -> Vec<Candidate> {
    compare_all(
        Healthy(One),
        BackpressureBackend::default(),
        Circuit::default,
    )
}

/// Only this crate's circuit has the limit.
fn compare_slow_call_limit() -> Vec<Candidate> {
    compare_all(Healthy(One), MockBackend, || {
        let settings = Circuit::builder().slow_call_limit(Duration::from_secs(2));
        settings.build().unwrap()
    })
}

fn build_window_candidate(window: Window) -> Candidate {
    let settings = Circuit::builder().failure_rate(0.5, window, WINDOW_CALL_COUNT);
    let service = wrap_with_breaker(MockBackend, settings.build().unwrap());
    build_healthy_candidate(TOWER_BREAKER, service)
}

fn compare_time_windows() -> Vec<Candidate> {
    vec![
        build_healthy_candidate(BARE, MockBackend),
        build_healthy_candidate(FAILSAFE, peers::build_windowed_failsafe(MockBackend)),
        build_healthy_candidate(SEATBELT, peers::build_seatbelt(MockBackend)),
        build_healthy_candidate(RESILIENCE, peers::build_resilience(MockBackend, TimeBased)),
        build_window_candidate(Window::Time(WINDOW_TIME)),
    ]
}

fn compare_count_windows() -> Vec<Candidate> {
    vec![
        build_healthy_candidate(BARE, MockBackend),
        build_healthy_candidate(RECLOSER, peers::build_recloser(MockBackend)),
        build_healthy_candidate(RESILIENCE, peers::build_resilience(MockBackend, CountBased)),
        build_window_candidate(Window::Calls(WINDOW_CALL_COUNT)),
    ]
}

fn compare_keys(key_count: u32) -> Vec<Candidate> {
    let keys = KeySet {
        key_count,
        build_key: |index| index,
        build_request: |key| MockRequest {
            key,
            should_fail: false,
        },
    };
    let seatbelt_layer = peers::build_seatbelt_layer(|_| false)
        .breaker_id(|request: &MockRequest| u64::from(request.key).into());
    let layer = CircuitBreakerLayer::new(Errors)
        .with_circuit(build_high_capacity_circuit())
        .per_key(|request: &MockRequest| u64::from(request.key));
    let candidates = vec![
        keys.build_candidate(BARE, MockBackend),
        keys.build_candidate(SEATBELT, seatbelt_layer.layer(MockBackend)),
        keys.build_candidate(TOWER_BREAKER, layer.layer(MockBackend)),
    ];
    assert_eq!(layer.circuits().list().len(), key_count as usize);
    candidates
}

fn compare_hosts(host_count: u32) -> Vec<Candidate> {
    let hosts = KeySet {
        key_count: host_count,
        // Cloning a static URI updates no reference count.
        build_key: |index: u32| {
            let port = if index.is_multiple_of(2) { "" } else { ":8443" };
            Uri::from_static(format!("https://host-{index}.example.com{port}/orders").leak())
        },
        build_request: |uri| {
            let mut request = Request::new(());
            *request.uri_mut() = uri;
            request
        },
    };
    let backend =
        service_fn(|_: Request<()>| PendingOnce::new(Ok::<_, BoxError>(Response::new(()))));
    // With a hashed ID, seatbelt allocates no string for the key.
    let seatbelt_layer =
        peers::build_seatbelt_layer(|response: &Response<()>| response.status().is_server_error())
            .breaker_id(|request: &Request<()>| {
                let uri = request.uri();
                BreakerId::hashed(
                    &(uri.scheme_str(), uri.authority().map(|host| host.as_str())),
                    "host",
                )
            });
    let layer = CircuitBreakerLayer::http()
        .with_circuit(build_high_capacity_circuit())
        .per_host();
    let candidates = vec![
        hosts.build_candidate(BARE, backend),
        hosts.build_candidate(SEATBELT, seatbelt_layer.layer(backend)),
        hosts.build_candidate(TOWER_BREAKER, layer.layer(backend)),
    ];
    assert_eq!(layer.circuits().list().len(), host_count as usize);
    candidates
}

fn build_high_capacity_circuit() -> Circuit {
    let settings = Circuit::builder().max_keys(MAX_KEY_COUNT as usize);
    settings.build().unwrap()
}

/// Only `build_request` is timed. The keys are built in advance from their indices.
#[derive(Clone, Copy)]
struct KeySet<BuildKey, BuildRequest> {
    key_count: u32,
    build_key: BuildKey,
    build_request: BuildRequest,
}

impl<Key, Req, BuildKey, BuildRequest> KeySet<BuildKey, BuildRequest>
where
    Key: Clone + 'static,
    BuildKey: Fn(u32) -> Key,
    BuildRequest: Fn(Key) -> Req + 'static,
{
    /// Creates the circuits in key order and calls them in random order, so that memory is not
    /// read in allocation order.
    fn build_candidate(
        self,
        name: &'static str,
        mut service: impl Service<Req, Error = BoxError> + 'static,
    ) -> Candidate {
        let Self {
            key_count,
            build_key,
            build_request,
        } = self;
        let mut call_key =
            move |key| assert!(send_call(&mut service, black_box(build_request(key))).is_ok());
        (0..key_count).map(&build_key).for_each(&mut call_key);
        let keys = shuffle_indices(MAX_KEY_COUNT).map(|index| build_key(index % key_count));
        let mut get_next_key = cycle_items(keys.collect());
        Candidate::new(name, move || call_key(get_next_key()))
    }
}
