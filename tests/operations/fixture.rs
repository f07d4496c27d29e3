//! Each kind of layer over a scripted backend, so that one test covers them all.

use std::future::{Ready, ready};
use std::sync::mpsc::{self, Receiver};
use std::task::Poll;

use tokio_test::task::{self, Spawn};
use tower::util::{BoxCloneService, Oneshot, ServiceFn};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_breaker::classify::Errors;
use tower_breaker::keyed::Circuits;
use tower_breaker::{
    Circuit, CircuitBreakerLayer, CircuitOpen, Reason, Settings, State, Transition,
};

use crate::support::secs;

/// A key, and whether the backend is to succeed.
pub type Request = (String, bool);
pub type Client = BoxCloneService<Request, (), BoxError>;
type Backend = ServiceFn<fn(Request) -> Ready<Result<(), &'static str>>>;

pub const OPEN_DURATION: std::time::Duration = secs(30);

/// Opens at the third consecutive failure, for [`OPEN_DURATION`], and closes at the first success.
pub fn build_fixed_settings() -> Settings {
    build_threshold_settings(3)
}

pub fn build_threshold_settings(failure_count: u32) -> Settings {
    let settings = Circuit::builder().consecutive_failures(failure_count);
    settings.wait(OPEN_DURATION).probes(1)
}

pub fn build_backend() -> Backend {
    service_fn(|(_, should_succeed)| ready(if should_succeed { Ok(()) } else { Err("down") }))
}

pub fn build_layer(circuit: &Circuit) -> CircuitBreakerLayer<Errors> {
    CircuitBreakerLayer::new(Errors).with_circuit(circuit.clone())
}

pub fn build_keyed_client(parent: &Circuit) -> (Client, Circuits<String>) {
    let layer = build_layer(parent).per_key(|(key, _): &Request| key.clone());
    let client = layer.layer(build_backend()).boxed_clone();
    (client, layer.circuits().clone())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallResult {
    Succeeded,
    Failed,
    /// Refused, or pending under `wait_when_open`.
    Blocked,
}

pub fn start_call(
    client: &Client,
    key: &str,
    should_succeed: bool,
) -> Spawn<Oneshot<Client, Request>> {
    task::spawn(client.clone().oneshot((key.to_owned(), should_succeed)))
}

pub fn send_call(client: &Client, key: &str, should_succeed: bool) -> CallResult {
    let mut call = start_call(client, key, should_succeed);
    loop {
        return match call.poll() {
            Poll::Pending if call.is_woken() => continue,
            Poll::Ready(Ok(())) => CallResult::Succeeded,
            Poll::Ready(Err(error)) if CircuitOpen::find(&*error).is_none() => CallResult::Failed,
            _ => CallResult::Blocked,
        };
    }
}

/// A layer, with one of the circuits that admit its calls.
pub struct Fixture {
    /// The circuit that the layer's `circuit()` returns.
    pub parent_circuit: Circuit,
    /// The same circuit in a single layer, and otherwise a member.
    pub circuit: Circuit,
    pub client: Client,
    pub waits_when_open: bool,
}

impl Fixture {
    const KEY: &str = "tenant";

    pub fn new_single(settings: Settings) -> Self {
        let parent_circuit = settings.build().unwrap();
        Self {
            client: build_layer(&parent_circuit)
                .layer(build_backend())
                .boxed_clone(),
            circuit: parent_circuit.clone(),
            parent_circuit,
            waits_when_open: false,
        }
    }

    pub fn new_waiting(settings: Settings) -> Self {
        let single = Self::new_single(settings);
        let layer = build_layer(&single.parent_circuit).wait_when_open();
        Self {
            client: layer.layer(build_backend()).boxed_clone(),
            waits_when_open: true,
            ..single
        }
    }

    pub fn new_keyed(settings: Settings) -> Self {
        let parent_circuit = settings.build().unwrap();
        let (client, circuits) = build_keyed_client(&parent_circuit);
        Self {
            parent_circuit,
            circuit: circuits.get_or_insert(Self::KEY.into()).unwrap(),
            client,
            waits_when_open: false,
        }
    }

    pub fn new_per_endpoint(settings: Settings) -> Self {
        let layer = build_layer(&settings.build().unwrap()).per_endpoint();
        let service = layer.layer(build_backend());
        Self {
            parent_circuit: layer.circuit().clone(),
            circuit: service.circuit().clone(),
            client: service.boxed_clone(),
            waits_when_open: true,
        }
    }

    pub fn start_call(&self) -> Spawn<Oneshot<Client, Request>> {
        start_call(&self.client, Self::KEY, true)
    }

    pub fn send_call(&self) -> CallResult {
        send_call(&self.client, Self::KEY, true)
    }

    /// Makes calls that must all reach the backend and fail there.
    #[track_caller]
    pub fn fail_calls(&self, call_count: usize) {
        for _ in 0..call_count {
            assert_eq!(
                send_call(&self.client, Self::KEY, false),
                CallResult::Failed
            );
        }
    }

    pub fn get_status(&self) -> (State, Reason) {
        let snapshot = self.circuit.snapshot();
        (snapshot.state, snapshot.reason)
    }

    /// The transitions of `circuit`, as a listener on `parent_circuit` receives them.
    pub fn subscribe(&self) -> Receiver<Transition> {
        let (sender, transitions) = mpsc::channel();
        let key = self.circuit.key().map(str::to_owned);
        self.parent_circuit.on_change(move |transition, _| {
            if transition.key.as_deref() == key.as_deref() {
                drop(sender.send(transition.clone()));
            }
        });
        transitions
    }
}

/// Builds one fixture per kind of layer, lazily, and prints the kind for the output of a failure.
pub fn build_all_fixtures(settings: Settings) -> impl Iterator<Item = Fixture> {
    type Constructor = fn(Settings) -> Fixture;
    let kinds: [(_, Constructor); 4] = [
        ("single", Fixture::new_single),
        ("waiting", Fixture::new_waiting),
        ("keyed", Fixture::new_keyed),
        ("per endpoint", Fixture::new_per_endpoint),
    ];
    kinds.into_iter().map(move |(kind, constructor)| {
        println!("{kind}");
        constructor(settings.clone())
    })
}

pub fn drain_transitions(transitions: &Receiver<Transition>) -> Vec<(State, Reason)> {
    let transitions = transitions.try_iter();
    transitions
        .map(|transition| (transition.to, transition.reason))
        .collect()
}
