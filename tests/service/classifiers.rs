//! Classifiers for any service: `Errors`, closures and custom implementations.

use std::future::ready;
use std::io;

use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_breaker::classify::{self, Classify, ErrorRef, Tracking};
use tower_breaker::{Circuit, CircuitBreakerLayer, CircuitOpen, Outcome, Permit, State};

use crate::backend::{MockRequest, MockService, Readiness};
use crate::build_single_failure_circuit;

/// The outcome of the only call that the circuit recorded.
#[track_caller]
pub fn get_only_outcome(circuit: &Circuit) -> Outcome {
    let totals = circuit.snapshot().totals;
    match (totals.succeeded, totals.failed, totals.ignored) {
        (1, 0, 0) => Outcome::Success,
        (0, 1, 0) => Outcome::Failure,
        (0, 0, 1) => Outcome::Ignored,
        _ => panic!("expected exactly one outcome: {totals:?}"),
    }
}

type CallResult = Result<u32, BoxError>;

async fn classify_result(
    classifier: impl Classify<CallResult, u32>,
    call_result: CallResult,
) -> Outcome {
    let layer = CircuitBreakerLayer::new(classifier);
    let is_ok = call_result.is_ok();
    let result = layer.layer(service_fn(ready)).oneshot(call_result).await;
    assert_eq!(result.is_ok(), is_ok, "the classifier changed the result");
    get_only_outcome(layer.circuit())
}

fn build_io_error(kind: io::ErrorKind) -> CallResult {
    Err(io::Error::from(kind).into())
}

#[tokio::test]
async fn errors_fail_unless_caused_by_caller() {
    let build_request_error = || http::Request::get("not a uri").body(()).unwrap_err();
    for (call_result, expected) in [
        (Ok(0), Outcome::Success),
        (Err("broken".into()), Outcome::Failure),
        (build_io_error(io::ErrorKind::TimedOut), Outcome::Failure),
        (Err(build_request_error().into()), Outcome::Ignored),
        (
            Err(io::Error::other(build_request_error()).into()),
            Outcome::Ignored,
        ),
    ] {
        assert_eq!(
            classify_result(classify::Errors, call_result).await,
            expected
        );
    }
}

#[tokio::test]
async fn closure_classifies_responses_and_errors_under_spawn() {
    let classifier = classify::from_fn(|result: Result<&u32, _>| match result {
        Ok(0) => Outcome::Failure,
        Ok(1) => Outcome::Ignored,
        Ok(_) => Outcome::Success,
        Err(error) => match error.find().map(io::Error::kind) {
            Some(io::ErrorKind::NotFound) => Outcome::Success,
            _ => error.outcome(),
        },
    });
    for (call_result, expected) in [
        (Ok(0), Outcome::Failure),
        (Ok(1), Outcome::Ignored),
        (Ok(2), Outcome::Success),
        (build_io_error(io::ErrorKind::NotFound), Outcome::Success),
        (build_io_error(io::ErrorKind::TimedOut), Outcome::Failure),
    ] {
        let layer = CircuitBreakerLayer::new(classifier);
        let service = layer.layer(service_fn(|call_result: io::Result<u32>| {
            ready(call_result)
        }));
        let call_result = call_result.map_err(|error| *error.downcast().unwrap());
        let _ = tokio::spawn(async { service.oneshot(call_result).await })
            .await
            .unwrap();
        assert_eq!(get_only_outcome(layer.circuit()), expected);
    }
}

/// Exempts `MockRequest::Succeed`, ignores a requested failure, and returns the permit of any
/// response to the caller.
#[derive(Clone, Default)]
struct CustomClassifier {
    is_failure_expected: bool,
}

impl Classify<MockRequest, ()> for CustomClassifier {
    type Response = Permit;

    fn on_request(&mut self, request: &MockRequest) -> Tracking {
        self.is_failure_expected |= matches!(request, MockRequest::Fail);
        match request {
            MockRequest::Succeed => Tracking::Exempt,
            _ => Tracking::Counted,
        }
    }

    fn on_response(self, (): (), permit: Permit) -> Permit {
        permit
    }

    fn on_error(self, error: ErrorRef<'_>, permit: Permit) {
        permit.record(if self.is_failure_expected {
            Outcome::Ignored
        } else {
            error.outcome()
        });
    }

    fn on_refusal(self, refusal: CircuitOpen) -> BoxError {
        io::Error::new(io::ErrorKind::ResourceBusy, refusal).into()
    }
}

const COUNTED_REQUEST: MockRequest = MockRequest::SucceedAfter(std::time::Duration::ZERO);

async fn call_with_custom_classifier(
    circuit: &Circuit,
    request: MockRequest,
) -> Result<Permit, BoxError> {
    let layer = CircuitBreakerLayer::new(CustomClassifier::default()).with_circuit(circuit.clone());
    layer.layer(MockService::default()).oneshot(request).await
}

#[tokio::test(start_paused = true)]
async fn custom_classifier_stores_request_state() {
    let circuit = build_single_failure_circuit();
    call_with_custom_classifier(&circuit, MockRequest::Fail)
        .await
        .unwrap_err();
    assert_eq!(get_only_outcome(&circuit), Outcome::Ignored);
}

#[tokio::test(start_paused = true)]
async fn custom_classifier_defers_outcome() {
    let circuit = build_single_failure_circuit();
    let permit = call_with_custom_classifier(&circuit, COUNTED_REQUEST)
        .await
        .unwrap();
    assert_eq!(circuit.snapshot().in_flight, 1);
    permit.record(Outcome::Failure);
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn custom_classifier_exempts_calls_and_wraps_refusals() {
    let circuit = build_single_failure_circuit();
    circuit.trip();
    let before = circuit.snapshot();
    call_with_custom_classifier(&circuit, MockRequest::Succeed)
        .await
        .unwrap()
        .record(Outcome::Failure);
    assert_eq!(circuit.snapshot(), before);

    let error = call_with_custom_classifier(&circuit, COUNTED_REQUEST)
        .await
        .unwrap_err();
    assert!(error.is::<io::Error>() && CircuitOpen::find(&*error).is_some());
}

#[tokio::test]
async fn classifier_receives_readiness_errors() {
    let layer = CircuitBreakerLayer::new(classify::from_fn(|_: Result<&(), _>| Outcome::Ignored));
    let backend = MockService::default();
    backend.set_readiness(Readiness::Error);
    assert!(
        layer
            .layer(backend)
            .oneshot(MockRequest::Succeed)
            .await
            .is_err()
    );
    assert_eq!(get_only_outcome(layer.circuit()), Outcome::Ignored);
}
