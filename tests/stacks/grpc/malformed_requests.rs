//! A request that a tonic server cannot read or decode is not a failure of that server.

use std::sync::Arc;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use http::Request;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tonic::Code;
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::health_server::HealthServer;
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer};

use super::server::{ScriptedHealthService, bind_incoming};
use crate::RecordedOutcome::{Dropped, Failed, Ignored};
use crate::support::millis;
use crate::{list_recorded_outcomes, run_with_timeout};

/// A frame header that announces nine bytes, followed by only one.
const TRUNCATED_MESSAGE: &[u8] = b"\0\0\0\0\x09\x0a";

async fn start_server() -> (Endpoint, Circuit) {
    let layer = CircuitBreakerLayer::grpc().respond_when_open();
    let (incoming, endpoint) = bind_incoming().await;
    let router = Server::builder()
        .layer(layer.clone())
        .add_service(HealthServer::new(ScriptedHealthService));
    tokio::spawn(router.serve_with_incoming(incoming));
    (endpoint, layer.circuit().clone())
}

fn build_request<B>(endpoint: &Endpoint, body: B) -> Request<B> {
    Request::post(format!("{}grpc.health.v1.Health/Check", endpoint.uri()))
        .version(http::Version::HTTP_2)
        .header("content-type", "application/grpc")
        .body(body)
        .unwrap()
}

async fn wait_until(condition: impl Fn() -> bool) {
    run_with_timeout(async {
        while !condition() {
            tokio::time::sleep(millis(2)).await;
        }
    })
    .await;
}

/// An HTTP/2 request whose body has not ended.
struct Upload {
    stream: SendStream<Bytes>,
    connection_task: AbortHandle,
    _handles: (SendRequest<Bytes>, ResponseFuture),
}

async fn start_upload(endpoint: &Endpoint, first_chunk: &'static [u8]) -> Upload {
    let socket = TcpStream::connect(endpoint.uri().authority().unwrap().as_str()).await;
    let (mut sender, connection) = h2::client::handshake(socket.unwrap()).await.unwrap();
    let (response, mut stream) = sender
        .send_request(build_request(endpoint, ()), false)
        .unwrap();
    stream.send_data(first_chunk.into(), false).unwrap();
    Upload {
        stream,
        connection_task: tokio::spawn(connection).abort_handle(),
        _handles: (sender, response),
    }
}

#[tokio::test]
async fn undecodable_request_is_ignored_by_server_and_client_circuits() {
    for (body, expected) in [
        (&b""[..], Ignored),
        (TRUNCATED_MESSAGE, Ignored),
        // Invalid Protobuf, two messages, compression without an encoding, and an invalid flag.
        (b"\0\0\0\0\x02\xff\xff", Ignored),
        (b"\0\0\0\0\0\0\0\0\0\0", Ignored),
        (b"\x01\0\0\0\0", Ignored),
        (b"\x07\0\0\0\0", Ignored),
        // A valid script with which the handler itself returns `INTERNAL`.
        (b"\0\0\0\0\x04\x0a\x0213", Failed),
    ] {
        let (endpoint, server_circuit) = start_server().await;
        let layer = CircuitBreakerLayer::grpc();
        let request = build_request(
            &endpoint,
            tonic::body::Body::new(axum::body::Body::from(body)),
        );
        let response = layer.layer(endpoint.connect_lazy()).oneshot(request).await;
        let status = tonic::Status::from_header_map(response.unwrap().headers()).unwrap();
        assert_eq!(status.code(), Code::Internal);
        for circuit in [&server_circuit, layer.circuit()] {
            assert_eq!(list_recorded_outcomes(circuit), [expected], "{status:?}");
        }
    }
}

#[tokio::test]
async fn interrupted_upload_is_not_server_failure() {
    // `None` closes the connection in place of a reset.
    for reason in [
        Some(Reason::CANCEL),
        Some(Reason::NO_ERROR),
        Some(Reason::INTERNAL_ERROR),
        None,
    ] {
        for first_chunk in [b"", TRUNCATED_MESSAGE] {
            let (endpoint, circuit) = start_server().await;
            let mut upload = start_upload(&endpoint, first_chunk).await;
            wait_until(|| circuit.snapshot().in_flight == 1).await;
            match reason {
                Some(reason) => upload.stream.send_reset(reason),
                None => upload.connection_task.abort(),
            }
            wait_until(|| circuit.snapshot().in_flight == 0).await;
            let outcomes = list_recorded_outcomes(&circuit);
            std::assert_matches!(
                outcomes[..],
                [Ignored | Dropped],
                "{reason:?} {first_chunk:?}"
            );
        }
    }
}

#[tokio::test]
async fn handler_error_from_downstream_connection_is_server_failure() {
    let handler = service_fn(async |_: Request<()>| {
        let (client_io, _) = tokio::io::duplex(64);
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(client_io));
        let (mut sender, _) = handshake.await?;
        let result = sender.send_request(Request::new(String::new())).await;
        let mut status = tonic::Status::internal("downstream call failed");
        status.set_source(Arc::new(result.unwrap_err()));
        Ok::<_, hyper::Error>(status.into_http::<String>())
    });
    let layer = CircuitBreakerLayer::grpc();
    let service = layer.layer(handler);
    service.oneshot(Request::new(())).await.unwrap();
    assert_eq!(list_recorded_outcomes(layer.circuit()), [Failed]);
}
