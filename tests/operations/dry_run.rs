use std::convert::Infallible;

use http::{Request, Response, StatusCode};
use tokio::time::advance;
use tokio_test::{assert_pending, assert_ready_ok};
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::{CircuitBreakerLayer, Outcome, Settings, State};

use crate::fixture::{
    self, CallResult, Fixture, OPEN_DURATION, build_all_fixtures, build_fixed_settings,
    drain_transitions,
};
use crate::support::{record_outcomes, secs};

fn build_dry_run_settings() -> Settings {
    build_fixed_settings().dry_run(true)
}

#[tokio::test(start_paused = true)]
async fn dry_run_admits_all_calls_and_counts_refusals() {
    for fixture in build_all_fixtures(build_dry_run_settings()) {
        fixture.fail_calls(10);
        assert_eq!(fixture.send_call(), CallResult::Succeeded);

        let snapshot = fixture.circuit.snapshot();
        assert!(snapshot.dry_run);
        assert_eq!(snapshot.state, State::Open);
        let totals = snapshot.totals;
        assert_eq!((totals.succeeded, totals.failed, totals.refused), (0, 3, 8));
    }
}

#[tokio::test(start_paused = true)]
async fn dry_run_reports_same_totals_and_transitions_as_enforcing_circuit() {
    let settings = build_fixed_settings().successes_to_close(2).ramp(secs(0));
    let fixtures =
        [false, true].map(|is_dry_run| Fixture::new_single(settings.clone().dry_run(is_dry_run)));
    let transitions = fixtures.each_ref().map(Fixture::subscribe);
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..1_000 {
        let should_succeed = random.bool();
        fixture::send_call(&fixtures[0].client, "", should_succeed);
        assert_ne!(
            fixture::send_call(&fixtures[1].client, "", should_succeed),
            CallResult::Blocked
        );
        advance(secs(4)).await;
    }

    let [enforced_totals, dry_run_totals] =
        fixtures.map(|fixture| fixture.circuit.snapshot().totals);
    assert!(enforced_totals.opened > 10);
    assert_eq!(dry_run_totals, enforced_totals);
    assert_eq!(
        drain_transitions(&transitions[1]),
        drain_transitions(&transitions[0])
    );
}

#[tokio::test(start_paused = true)]
async fn dry_run_admits_calls_during_probe_and_while_forced_open() {
    for fixture in build_all_fixtures(build_dry_run_settings()) {
        fixture.fail_calls(3);
        advance(OPEN_DURATION).await;
        let probe = fixture.circuit.try_acquire().unwrap();
        fixture.fail_calls(2);
        assert_eq!(fixture.circuit.state(), State::HalfOpen);
        probe.record(Outcome::Success);
        assert_eq!(fixture.circuit.state(), State::Closed);

        fixture.parent_circuit.force_open();
        assert_eq!(fixture.send_call(), CallResult::Succeeded);
        assert_eq!(fixture.circuit.snapshot().totals.refused, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn dry_run_bypasses_503_response_and_fallback() {
    let build_status_service = |status| {
        service_fn(move |_: Request<()>| async move {
            let response = Response::builder().status(status).body(String::new());
            Ok::<_, Infallible>(response.unwrap())
        })
    };
    let circuit = build_dry_run_settings().build().unwrap();
    record_outcomes(&circuit, Outcome::Failure, 3);
    let layer = CircuitBreakerLayer::http().with_circuit(circuit.clone());
    let service = build_status_service(StatusCode::OK);
    let responding = layer.clone().respond_when_open().layer(service);
    let falling_back = layer
        .fallback(build_status_service(StatusCode::GONE))
        .layer(service);

    let response = responding.oneshot(Request::new(())).await.unwrap();
    assert_eq!(response.status(), StatusCode::OK);
    let response = falling_back.oneshot(Request::new(())).await.unwrap();
    assert_eq!(response.status(), StatusCode::OK);
    assert_eq!(circuit.snapshot().totals.refused, 2);
}

#[tokio::test(start_paused = true)]
async fn dry_run_can_be_toggled_while_open() {
    for fixture in build_all_fixtures(build_dry_run_settings()) {
        fixture.fail_calls(5);
        fixture
            .parent_circuit
            .reconfigure(build_fixed_settings())
            .unwrap();
        assert_eq!(fixture.send_call(), CallResult::Blocked);
        fixture
            .parent_circuit
            .reconfigure(build_dry_run_settings())
            .unwrap();
        assert_eq!(fixture.send_call(), CallResult::Succeeded);
        assert_eq!(fixture.circuit.state(), State::Open);
    }
}

#[tokio::test(start_paused = true)]
async fn dry_run_wakes_waiters_when_enabled() {
    for fixture in
        build_all_fixtures(build_fixed_settings()).filter(|fixture| fixture.waits_when_open)
    {
        fixture.parent_circuit.force_open();
        let mut call = fixture.start_call();
        assert_pending!(call.poll());
        fixture
            .parent_circuit
            .reconfigure(build_dry_run_settings())
            .unwrap();
        assert!(call.is_woken());
        assert_ready_ok!(call.poll());
    }
}
