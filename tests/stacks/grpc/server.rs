//! `respond_when_open()` and `per_grpc_method()` in a tonic server.

use std::convert::Infallible;

use futures_util::StreamExt;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Code, Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::{CircuitBreakerLayer, CircuitOpen, State};

use super::{
    Reply, ReplyStream, Script, build_endpoint, build_failure_script, build_script,
    build_stream_response, connect_client, run_script,
};
use crate::RecordedOutcome::{Dropped, Failed, Succeeded};
use crate::support::{MAX_FAILURES_TO_OPEN, bind_loopback, millis};
use crate::{build_single_failure_circuit, build_single_failure_settings, list_recorded_outcomes};

pub struct ScriptedHealthService;

#[tonic::async_trait]
impl Health for ScriptedHealthService {
    type WatchStream = ReplyStream;

    async fn check(&self, request: Request<Script>) -> Result<Response<Reply>, Status> {
        let reply = run_script(request.into_inner()).next().await;
        reply.unwrap().map(Response::new)
    }

    async fn watch(&self, request: Request<Script>) -> Result<Response<ReplyStream>, Status> {
        build_stream_response(run_script(request.into_inner())).await
    }
}

pub async fn bind_incoming() -> (TcpIncoming, Endpoint) {
    let (listener, address) = bind_loopback().await;
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    (incoming, build_endpoint(format!("http://{address}")))
}

#[tokio::test]
async fn failing_method_opens_alone_and_refusal_hides_circuit_name() {
    let layer = CircuitBreakerLayer::grpc()
        .with_circuit(
            build_single_failure_settings()
                .name("secret")
                .build()
                .unwrap(),
        )
        .per_grpc_method()
        .respond_when_open();
    let (incoming, server) = bind_incoming().await;
    let router = Server::builder()
        .layer(layer.clone())
        .add_service(HealthServer::new(ScriptedHealthService));
    tokio::spawn(router.serve_with_incoming(incoming));

    // Each call uses a new connection.
    let build_client = || HealthClient::new(server.connect_lazy());
    build_client()
        .check(build_failure_script(Code::Internal))
        .await
        .unwrap_err();
    let status = build_client()
        .check(build_script("reply"))
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), status.message()),
        (Code::Unavailable, "service unavailable")
    );
    assert!(CircuitOpen::find(&status).is_none());
    assert!(!format!("{status:?}").contains("secret"));

    build_client().watch(build_script("reply")).await.unwrap();
    let state = |method| layer.circuits().get(method).unwrap().state();
    assert_eq!(state("/grpc.health.v1.Health/Check"), State::Open);
    assert_eq!(state("/grpc.health.v1.Health/Watch"), State::Closed);
}

#[tokio::test]
async fn wrapped_service_keeps_name_and_is_classified_by_trailers() {
    let layer = CircuitBreakerLayer::grpc()
        .with_circuit(build_single_failure_circuit())
        .respond_when_open();
    let (incoming, server) = bind_incoming().await;
    let router =
        Server::builder().add_service(layer.layer(HealthServer::new(ScriptedHealthService)));
    tokio::spawn(router.serve_with_incoming(incoming));

    let mut client = HealthClient::new(server.connect_lazy());
    let replies = client
        .watch(build_script("reply 15"))
        .await
        .unwrap()
        .into_inner();
    assert_eq!(replies.count().await, 2);
    assert_eq!(list_recorded_outcomes(layer.circuit()), [Failed]);
    let status = client.check(build_script("reply")).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
}

#[tokio::test]
async fn server_timeouts_open_server_and_client_circuits() {
    let layer = CircuitBreakerLayer::grpc()
        .with_circuit(build_single_failure_circuit())
        .respond_when_open();
    let (breaker_incoming, breaker_server) = bind_incoming().await;
    let mut builder = Server::builder().timeout(millis(120));
    let router = builder.add_service(layer.layer(HealthServer::new(ScriptedHealthService)));
    tokio::spawn(router.serve_with_incoming(breaker_incoming));
    let (plain, plain_server) = bind_incoming().await;
    tokio::spawn(
        builder
            .add_service(HealthServer::new(ScriptedHealthService))
            .serve_with_incoming(plain),
    );

    let mut plain_client = HealthClient::new(breaker_server.connect_lazy());
    let (mut breaker_client, circuit) = connect_client(&plain_server);
    for _ in 0..2 * MAX_FAILURES_TO_OPEN {
        if circuit.state() == State::Closed {
            let status = breaker_client
                .check(build_script("hang"))
                .await
                .unwrap_err();
            assert_eq!(status.code(), Code::Cancelled);
        }
        plain_client.check(build_script("hang")).await.unwrap_err();
    }
    for circuit in [&circuit, layer.circuit()] {
        assert_ne!(circuit.state(), State::Closed);
        assert!(
            list_recorded_outcomes(circuit)
                .iter()
                .all(|&outcome| outcome == Dropped)
        );
    }
}

/// Responds with 200, no headers and an empty body.
async fn respond_empty(_: http::Request<()>) -> Result<http::Response<String>, Infallible> {
    Ok(http::Response::default())
}

#[tokio::test]
async fn paths_share_circuit_above_256_bytes() {
    let layer = CircuitBreakerLayer::grpc().per_grpc_method();
    for path_length in [256, 257, 258] {
        let request = http::Request::post(format!("/{}", "a".repeat(path_length - 1)));
        let service = layer.layer(service_fn(respond_empty));
        service.oneshot(request.body(()).unwrap()).await.unwrap();
    }
    let circuits = layer.circuits().list();
    let key_lengths = circuits.iter().map(|circuit| circuit.key().map(str::len));
    assert_eq!(Vec::from_iter(key_lengths), [None, Some(256)]);
}

#[tokio::test]
async fn preflight_response_succeeds_without_grpc_status() {
    let layer = CircuitBreakerLayer::grpc().respond_when_open();
    let request = http::Request::options("/").header("origin", "https://a.test");
    let service = layer.layer(service_fn(respond_empty));
    service.oneshot(request.body(()).unwrap()).await.unwrap();
    assert_eq!(list_recorded_outcomes(layer.circuit()), [Succeeded]);
}
