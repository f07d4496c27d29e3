//! gRPC-Web, with the breaker on either side of `GrpcWebLayer`.

use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tonic::transport::Server;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::HealthServer;
use tonic_web::{GrpcWebClientLayer, GrpcWebLayer};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer};

use super::build_script;
use super::server::{ScriptedHealthService, bind_incoming};
use crate::RecordedOutcome::{self, Failed, Ignored, Succeeded};
use crate::backend::build_client;
use crate::list_recorded_outcomes;

const BINARY: &str = "application/grpc-web+proto";
const TEXT: &str = "application/grpc-web-text+proto";
const SCRIPTS: [(&str, RecordedOutcome); 5] = [
    ("reply", Succeeded),
    ("14", Failed),
    ("reply reply 14", Failed),
    ("reply 5", Succeeded),
    ("reply 8", Ignored),
];

/// Returns the URL, and the circuits outside and inside `GrpcWebLayer`.
async fn start_web_server() -> (String, [Circuit; 2]) {
    let [outer, inner] = [(); 2].map(|()| CircuitBreakerLayer::grpc().respond_when_open());
    let circuits = [outer.circuit().clone(), inner.circuit().clone()];
    let (incoming, endpoint) = bind_incoming().await;
    let router = Server::builder()
        .accept_http1(true)
        .layer(outer)
        .layer(GrpcWebLayer::new())
        .layer(inner)
        .add_service(HealthServer::new(ScriptedHealthService));
    tokio::spawn(router.serve_with_incoming(incoming));
    (endpoint.uri().to_string(), circuits)
}

fn encode_frame(flags: u8, payload: &[u8]) -> Vec<u8> {
    [&[flags], &(payload.len() as u32).to_be_bytes()[..], payload].concat()
}

fn build_watch_request(url: &str, steps: &str, accept: &str) -> Request<Body> {
    let message = [&[0x0a, steps.len() as u8], steps.as_bytes()].concat();
    Request::post(format!("{url}grpc.health.v1.Health/Watch"))
        .header("content-type", BINARY)
        .header("accept", accept)
        .body(encode_frame(0, &message).into())
        .unwrap()
}

/// Passes `body` through a breaker in chunks of `chunk_size` bytes.
async fn classify_body(content_type: &str, body: &[u8], chunk_size: usize) -> Vec<RecordedOutcome> {
    let chunks = Vec::from_iter(body.chunks(chunk_size).map(Bytes::copy_from_slice));
    let chunks = stream::iter(chunks.into_iter().map(Ok::<_, Infallible>));
    let response = Response::builder().header("content-type", content_type);
    let request = Request::new(response.body(Body::from_stream(chunks)).unwrap());
    let echo = service_fn(async |request: Request<_>| Ok::<_, Infallible>(request.into_body()));
    let layer = CircuitBreakerLayer::grpc();
    let response = layer.layer(echo).oneshot(request).await.unwrap();
    assert_eq!(response.collect().await.unwrap().to_bytes(), body);
    list_recorded_outcomes(layer.circuit())
}

#[tokio::test]
async fn call_has_same_outcome_on_both_sides_of_client_and_server_layers() {
    for (steps, expected) in SCRIPTS {
        let (url, server_circuits) = start_web_server().await;
        let [outer, inner] = [(); 2].map(|()| CircuitBreakerLayer::grpc());
        let service = ServiceBuilder::new()
            .layer(&outer)
            .layer(GrpcWebClientLayer::new())
            .layer(&inner)
            .map_request(|request: Request<_>| request.map(Body::new))
            .service(build_client());
        let mut client = HealthClient::with_origin(service, url.parse().unwrap());
        if let Ok(mut response) = client.watch(build_script(steps)).await {
            while let Ok(Some(_)) = response.get_mut().message().await {}
        }
        for circuit in server_circuits
            .iter()
            .chain([outer.circuit(), inner.circuit()])
        {
            assert_eq!(list_recorded_outcomes(circuit), [expected], "{steps}");
        }
    }
}

#[tokio::test]
async fn trailers_are_read_in_both_encodings_at_any_chunk_size() {
    for (steps, expected) in SCRIPTS {
        for content_type in [BINARY, TEXT] {
            let (url, [circuit, _]) = start_web_server().await;
            let request = build_watch_request(&url, steps, content_type);
            let response = build_client().request(request).await.unwrap();
            assert_eq!(response.headers()["content-type"], content_type);
            let body = response.collect().await.unwrap().to_bytes();
            assert_eq!(list_recorded_outcomes(&circuit), [expected], "{steps}");
            for chunk_size in 1..=body.len() {
                let outcomes = classify_body(content_type, &body, chunk_size).await;
                assert_eq!(
                    outcomes,
                    [expected],
                    "{steps}, {content_type}, {chunk_size}"
                );
            }
        }
    }
}

#[tokio::test]
async fn missing_trailers_fail_and_unreadable_trailers_succeed() {
    let ok_trailers = encode_frame(0x80, b"malformed\r\nGrpc-Status: 0\r\n");
    for (content_type, body, expected) in [
        (BINARY, ok_trailers.clone(), Succeeded),
        (BINARY, [&ok_trailers[..], &[0; 7]].concat(), Succeeded),
        (BINARY, ok_trailers[..12].to_vec(), Failed),
        (BINARY, encode_frame(0, &ok_trailers), Failed),
        (BINARY, encode_frame(0x80, b""), Failed),
        (TEXT, b"not base64!".to_vec(), Failed),
        (BINARY, encode_frame(0x81, b"compressed"), Succeeded),
        (BINARY, encode_frame(0x80, &vec![b'a'; 70_000]), Succeeded),
    ] {
        let outcomes = classify_body(content_type, &body, 7).await;
        assert_eq!(outcomes, [expected], "{:?}", &body[..5]);
    }
}

#[tokio::test]
async fn request_rejected_by_web_layer_is_not_failure() {
    for (method, content_type, status, expected) in [
        (Method::GET, "text/html", StatusCode::BAD_REQUEST, Succeeded),
        (
            Method::POST,
            "application/grpc",
            StatusCode::BAD_REQUEST,
            Succeeded,
        ),
        (
            Method::GET,
            BINARY,
            StatusCode::METHOD_NOT_ALLOWED,
            Succeeded,
        ),
        // The body is not base64.
        (Method::POST, TEXT, StatusCode::OK, Ignored),
    ] {
        let (url, [circuit, _]) = start_web_server().await;
        let mut request = build_watch_request(&url, "reply", BINARY);
        *request.method_mut() = method;
        request
            .headers_mut()
            .insert("content-type", content_type.parse().unwrap());
        assert_eq!(
            build_client().request(request).await.unwrap().status(),
            status
        );
        assert_eq!(
            list_recorded_outcomes(&circuit),
            [expected],
            "{content_type}"
        );
    }
}
