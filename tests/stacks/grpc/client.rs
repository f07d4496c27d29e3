//! Unary calls through a generated client.

use axum::response::IntoResponse;
use tonic::{Code, Request, Status};
use tonic_health::pb::health_client::HealthClient;
use tower::{Layer, ServiceBuilder};
use tower_breaker::classify::Grpc;
use tower_breaker::{CircuitBreakerLayer, CircuitOpen, DroppedCalls, Outcome, State};

use super::{
    build_endpoint, build_failure_script, build_script, connect_client, start_scripted_server,
    wrap_channel,
};
use crate::RecordedOutcome::{Dropped, Failed, Ignored, Succeeded};
use crate::backend::{bind_closed_port, serve_response};
use crate::support::{MAX_FAILURES_TO_OPEN, millis, secs};
use crate::{build_single_failure_circuit, build_single_failure_settings, list_recorded_outcomes};

#[track_caller]
fn assert_refused(status: &Status) {
    assert_eq!(status.code(), Code::Unavailable);
    assert!(CircuitOpen::find(status).is_some(), "{status:?}");
}

#[tokio::test]
async fn code_has_same_outcome_in_head_and_trailers() {
    let server = start_scripted_server().await;
    for code in (1..=16).map(Code::from) {
        let outcome = match code {
            Code::Unknown | Code::DeadlineExceeded | Code::Internal => Failed,
            Code::Unavailable | Code::DataLoss => Failed,
            Code::ResourceExhausted => Ignored,
            Code::Cancelled => continue,
            _ => Succeeded,
        };
        for steps in [
            build_failure_script(code),
            build_script(&format!("reply {}", code as i32)),
        ] {
            let (mut client, circuit) = connect_client(&server);
            let status = client.check(steps).await.unwrap_err();
            assert_eq!((status.code(), status.message()), (code, "as scripted"));
            assert_eq!(list_recorded_outcomes(&circuit), [outcome], "{code:?}");
        }
    }
}

#[tokio::test]
async fn outage_opens_circuit_and_refusals_are_unavailable() {
    let (mut client, circuit) = connect_client(&start_scripted_server().await);
    let calls = tokio::spawn(async move {
        client.check(build_script("reply")).await.unwrap();
        for _ in 0..=MAX_FAILURES_TO_OPEN {
            let status = client
                .check(build_failure_script(Code::Internal))
                .await
                .unwrap_err();
            if status.code() != Code::Internal {
                return status;
            }
        }
        panic!("no call was refused");
    });
    assert_refused(&calls.await.unwrap());
    assert_eq!(list_recorded_outcomes(&circuit)[..2], [Succeeded, Failed]);
}

#[tokio::test]
async fn breaker_channel_works_with_interceptor() {
    let channel = wrap_channel(
        &start_scripted_server().await,
        &build_single_failure_circuit(),
    );
    let mut client = HealthClient::with_interceptor(channel, Ok);
    let calls = tokio::spawn(async move {
        client.check(build_script("reply")).await.unwrap();
        client
            .check(build_failure_script(Code::Internal))
            .await
            .unwrap_err();
        client.check(build_script("reply")).await.unwrap_err()
    });
    assert_refused(&calls.await.unwrap());
}

#[tokio::test]
async fn refusal_stays_unavailable_through_outer_layers() {
    let layer = CircuitBreakerLayer::grpc().per_grpc_method();
    layer.circuit().force_open();
    let stack = ServiceBuilder::new()
        .buffer(8)
        .timeout(secs(60))
        .layer(layer);
    let mut client = HealthClient::new(stack.service(start_scripted_server().await.connect_lazy()));
    assert_refused(&client.check(build_script("reply")).await.unwrap_err());
}

#[tokio::test]
async fn circuit_stays_closed_after_thousands_of_client_error_codes() {
    let (mut client, circuit) = connect_client(&start_scripted_server().await);
    for code in [
        Code::NotFound,
        Code::InvalidArgument,
        Code::PermissionDenied,
    ] {
        for _ in 0..1000 {
            assert_eq!(
                client
                    .check(build_failure_script(code))
                    .await
                    .unwrap_err()
                    .code(),
                code
            );
        }
    }
    assert_eq!(circuit.snapshot().totals.opened, 0);
}

#[tokio::test]
async fn transport_errors_fail_and_keep_codes() {
    let (_port, closed) = bind_closed_port();
    for server in [
        build_endpoint(closed),
        start_scripted_server().await.timeout(millis(20)),
    ] {
        let mut plain = HealthClient::new(server.connect_lazy());
        let expected = plain.check(build_script("hang")).await.unwrap_err();
        let (mut client, circuit) = connect_client(&server);
        let status = client.check(build_script("hang")).await.unwrap_err();
        assert_eq!(status.code(), expected.code());
        assert!(CircuitOpen::find(&status).is_none());
        assert_eq!(list_recorded_outcomes(&circuit), [Failed]);
    }
}

#[tokio::test]
async fn request_deadline_expiry_is_failure() {
    let (mut client, circuit) = connect_client(&start_scripted_server().await);
    let mut request = Request::new(build_script("hang"));
    request.set_timeout(millis(20));
    client.check(request).await.unwrap_err();
    assert_eq!(list_recorded_outcomes(&circuit), [Failed]);
}

#[tokio::test]
async fn html_response_is_failure() {
    let body = || axum::response::Html("<p>".repeat(100_000)).into_response();
    let (mut client, circuit) = connect_client(&build_endpoint(serve_response(body).await));
    client.check(build_script("")).await.unwrap_err();
    assert_eq!(list_recorded_outcomes(&circuit), [Failed]);
}

#[tokio::test]
async fn cancelled_code_counts_as_dropped_call() {
    let server = start_scripted_server().await;
    for (policy, state) in [
        (DroppedCalls::Judge, State::Closed),
        (DroppedCalls::Fail, State::Open),
    ] {
        let circuit = build_single_failure_settings()
            .dropped_calls(policy)
            .build()
            .unwrap();
        let mut client = HealthClient::new(wrap_channel(&server, &circuit));
        client
            .check(build_failure_script(Code::Cancelled))
            .await
            .unwrap_err();
        assert_eq!(
            (list_recorded_outcomes(&circuit), circuit.state()),
            (vec![Dropped], state)
        );
    }
}

#[tokio::test]
async fn pushback_sets_minimum_open_duration_up_to_maximum() {
    let server = start_scripted_server().await;
    for (steps, expected_secs) in [
        ("14:2000000", 2000),
        ("reply 14:2000000", 2000),
        ("14:99999999999999999999999", 3000),
        ("14:5", 1000),
        ("14:-1", 1000),
        ("14:soon", 1000),
    ] {
        let circuit = build_single_failure_settings()
            .wait(secs(1000))
            .max_retry_after(secs(3000));
        let mut client = HealthClient::new(wrap_channel(&server, &circuit.build().unwrap()));
        client.check(build_script(steps)).await.unwrap_err();
        let refusal = client.check(build_script("reply")).await.unwrap_err();
        let remaining = CircuitOpen::find(&refusal).unwrap().retry_after().unwrap();
        assert!(
            (secs(expected_secs - 500)..=secs(expected_secs)).contains(&remaining),
            "{steps}: {remaining:?}"
        );
    }
}

#[tokio::test]
async fn overrides_change_outcome_of_code() {
    let channel = start_scripted_server().await.connect_lazy();
    let classify_by_message = |_, metadata: &http::HeaderMap| {
        metadata
            .contains_key("grpc-message")
            .then_some(Outcome::Ignored)
    };
    for (classifier, code, expected) in [
        (
            Grpc::new().failures([Code::Aborted]),
            Code::Aborted,
            &[Failed][..],
        ),
        (
            Grpc::new().failures([Code::Aborted]),
            Code::Internal,
            &[Succeeded],
        ),
        (
            Grpc::new().failures([Code::Cancelled]),
            Code::Cancelled,
            &[Failed],
        ),
        (
            Grpc::new().add_failures([Code::ResourceExhausted]),
            Code::ResourceExhausted,
            &[Failed],
        ),
        (
            Grpc::new().add_failures([Code::ResourceExhausted]),
            Code::Internal,
            &[Failed],
        ),
        (
            Grpc::new().ignored([Code::Unknown]),
            Code::Unknown,
            &[Ignored],
        ),
        (
            Grpc::new().judge(classify_by_message),
            Code::Internal,
            &[Ignored],
        ),
        (
            Grpc::new().exempt(|request| request.path.ends_with("/Check")),
            Code::Internal,
            &[],
        ),
    ] {
        let layer = CircuitBreakerLayer::new(classifier);
        let mut client = HealthClient::new(layer.layer(channel.clone()));
        client.check(build_failure_script(code)).await.unwrap_err();
        assert_eq!(
            list_recorded_outcomes(layer.circuit()),
            expected,
            "{layer:?}"
        );
    }
}

#[tokio::test]
async fn plain_channel_works_as_fallback() {
    let (_port, closed) = bind_closed_port();
    let layer = CircuitBreakerLayer::grpc().with_circuit(build_single_failure_circuit());
    let layer = layer.fallback(start_scripted_server().await.connect_lazy());
    let mut client = HealthClient::new(layer.layer(build_endpoint(closed).connect_lazy()));
    client.check(build_script("reply")).await.unwrap_err();
    client.check(build_script("reply")).await.unwrap();
}
