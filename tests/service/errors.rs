//! Errors and panics that propagate through the breaker.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, io};

use tower::{BoxError, Layer, ServiceExt};
use tower_breaker::{Circuit, CircuitOpen, State};

use crate::backend::{MockRequest, MockService, Readiness};
use crate::fixture::{Fixture, MODES, Mode};
use crate::{assert_refused, build_layer};

#[derive(Debug)]
struct ContextError(BoxError);

impl fmt::Display for ContextError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("while billing")
    }
}

impl Error for ContextError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

#[tokio::test(start_paused = true)]
async fn inner_error_propagates_unwrapped_when_circuit_opens() {
    for mode in MODES {
        let fixture = Fixture::new_closed();
        let error = fixture
            .create_ready_client(mode)
            .call(MockRequest::Fail)
            .unwrap_err();
        assert_eq!(fixture.circuit.state(), State::Open);
        assert!(CircuitOpen::find(&*error).is_none());
        let error = error.downcast::<io::Error>().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
}

#[tokio::test(start_paused = true)]
async fn refusal_names_circuit_and_is_found_through_wrappers() {
    let circuit = Circuit::builder().name("billing").build().unwrap();
    circuit.force_open();
    let service = build_layer(&circuit).layer(MockService::default());
    let refusal = assert_refused(service.oneshot(MockRequest::Succeed).await);
    assert_eq!(refusal.to_string(), r#"circuit "billing" is open"#);
    assert_eq!(refusal.retry_after(), None);

    let mut error = BoxError::from(refusal);
    for wrap_in_io in [true, true, false, false, true] {
        error = if wrap_in_io {
            io::Error::other(error).into()
        } else {
            ContextError(error).into()
        };
        assert_eq!(CircuitOpen::find(&*error).unwrap().name(), Some("billing"));
    }
}

#[tokio::test(start_paused = true)]
async fn refusal_from_inner_circuit_is_ignored() {
    let (outer, inner) = (Fixture::new_closed(), Fixture::new_open());
    let wrapped = inner.build_service(Mode::Refusing).map_err(ContextError);
    let error = build_layer(&outer.circuit)
        .layer(wrapped)
        .oneshot(MockRequest::Succeed)
        .await
        .unwrap_err();
    assert!(CircuitOpen::find(&*error).is_some());
    let totals = outer.circuit.snapshot().totals;
    assert_eq!((totals.ignored, totals.opened), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn inner_service_panic_is_one_failure_and_propagates() {
    for mode in MODES {
        for (readiness, request) in [
            (Readiness::Ready, MockRequest::PanicInCall),
            (Readiness::Ready, MockRequest::PanicInFuture),
            (Readiness::Panic, MockRequest::Succeed),
        ] {
            for fixture in [Fixture::new_closed(), Fixture::new_half_open().await] {
                fixture.backend.set_readiness(readiness);
                let call = tokio::spawn(fixture.build_service(mode).oneshot(request));
                assert!(call.await.unwrap_err().is_panic());
                let snapshot = fixture.circuit.snapshot();
                assert_eq!(
                    (snapshot.state, snapshot.totals.failed),
                    (State::Open, 1),
                    "{request:?}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn caller_panic_counts_as_dropped_call() {
    let fixture = Fixture::new_closed();
    let call = fixture
        .create_ready_client(Mode::Refusing)
        .start_call(MockRequest::Hang);
    let caller = catch_unwind(AssertUnwindSafe(move || {
        let _in_flight = call;
        panic!("the caller's panic");
    }));
    assert!(caller.is_err());
    let totals = fixture.circuit.snapshot().totals;
    assert_eq!((totals.dropped, totals.failed, totals.opened), (1, 0, 0));
}
