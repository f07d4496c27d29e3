//! A call without `grpc-status` is classified by the code that tonic gives its caller.

use std::sync::mpsc;

use axum::body::Body;
use h2::Reason;
use http::{Request, Response};
use tokio::net::TcpListener;
use tonic::Code;
use tonic::transport::Endpoint;
use tonic_health::pb::health_client::HealthClient;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt};
use tower_breaker::CircuitBreakerLayer;
use tower_breaker::classify::Grpc;

use super::{build_endpoint, build_script, connect_client, start_scripted_server};
use crate::RecordedOutcome::{self, Dropped, Failed, Ignored, Succeeded};
use crate::backend::{bind_closed_port, serve_response};
use crate::list_recorded_outcomes;
use crate::support::{bind_loopback, millis};

type Transport = BoxCloneService<Request<tonic::body::Body>, Response<tonic::body::Body>, BoxError>;

fn connect_transport(endpoint: &Endpoint) -> Transport {
    Transport::new(endpoint.connect_lazy().map_err(BoxError::from))
}

/// Makes one call, and returns the code that the caller sees and the recorded outcomes.
async fn run_call(classifier: Grpc, transport: &Transport) -> (Code, Vec<RecordedOutcome>) {
    let layer = CircuitBreakerLayer::new(classifier);
    let mut client = HealthClient::new(layer.layer(transport.clone()));
    let status = client.check(build_script("hang")).await.unwrap_err();
    (status.code(), list_recorded_outcomes(layer.circuit()))
}

/// Asserts the default outcome, and that every kind of override applies to `code`.
async fn assert_classified(transport: Transport, code: Code, default_outcome: RecordedOutcome) {
    let (sender, closure_codes) = mpsc::channel();
    let observer = Grpc::new().judge(move |code, _| {
        sender.send(code).unwrap();
        None
    });
    for (classifier, expected) in [
        (observer, default_outcome),
        (Grpc::new().ignored([code]), Ignored),
        (Grpc::new().failures([code]), Failed),
    ] {
        assert_eq!(
            run_call(classifier, &transport).await,
            (code, vec![expected])
        );
    }
    assert_eq!(Vec::from_iter(closure_codes.try_iter()), [code]);
}

async fn serve_status(status: u16, body: &'static str) -> Endpoint {
    let respond = move || Response::builder().status(status).body(Body::from(body));
    build_endpoint(serve_response(move || respond().unwrap()).await)
}

/// Resets every stream with `reason`, after the response headers if `sends_headers` is set.
async fn serve_resets(listener: TcpListener, reason: Reason, sends_headers: bool) {
    let (socket, _) = listener.accept().await.unwrap();
    socket.set_nodelay(true).unwrap();
    let mut connection = h2::server::handshake(socket).await.unwrap();
    while let Some(Ok((request, mut responder))) = connection.accept().await {
        tokio::spawn(async move {
            let _response_stream =
                sends_headers.then(|| responder.send_response(Response::new(()), false));
            // An immediate reset would discard the queued headers.
            tokio::time::sleep(millis(5)).await;
            responder.send_reset(reason);
            drop(request);
        });
    }
}

#[tokio::test]
async fn http_status_is_classified_by_mapped_code() {
    for (status, code, outcome) in [
        (200, Code::Unknown, Failed),
        (204, Code::Unknown, Failed),
        (302, Code::Unknown, Failed),
        (400, Code::Internal, Failed),
        (401, Code::Unauthenticated, Succeeded),
        (403, Code::PermissionDenied, Succeeded),
        (404, Code::Unimplemented, Succeeded),
        (408, Code::Unknown, Failed),
        (429, Code::Unavailable, Ignored),
        (500, Code::Unknown, Failed),
        (501, Code::Unknown, Failed),
        (502, Code::Unavailable, Failed),
        (503, Code::Unavailable, Failed),
        (504, Code::Unavailable, Failed),
    ] {
        let transport = connect_transport(&serve_status(status, "").await);
        assert_classified(transport, code, outcome).await;
    }
}

#[tokio::test]
async fn body_without_grpc_status_is_classified_by_http_status() {
    for (status, body, expected) in [
        (502, "<html>", Failed),
        (403, "<html>", Succeeded),
        (200, "\0\0\0\0\0", Failed),
    ] {
        let (mut client, circuit) = connect_client(&serve_status(status, body).await);
        client.check(build_script("")).await.unwrap_err();
        assert_eq!(list_recorded_outcomes(&circuit), [expected], "{status}");
    }
}

#[tokio::test]
async fn stream_reset_is_classified_by_mapped_code() {
    for (reason, code, outcome) in [
        (Reason::CANCEL, Code::Cancelled, Dropped),
        (Reason::ENHANCE_YOUR_CALM, Code::ResourceExhausted, Ignored),
        (
            Reason::INADEQUATE_SECURITY,
            Code::PermissionDenied,
            Succeeded,
        ),
        (Reason::REFUSED_STREAM, Code::Unavailable, Failed),
        (Reason::INTERNAL_ERROR, Code::Internal, Failed),
    ] {
        for sends_headers in [false, true] {
            let (listener, address) = bind_loopback().await;
            tokio::spawn(serve_resets(listener, reason, sends_headers));
            let transport = connect_transport(&build_endpoint(format!("http://{address}")));
            assert_classified(transport, code, outcome).await;
        }
    }
}

#[tokio::test]
async fn transport_error_is_failure_with_mapped_code() {
    let (_socket, closed_url) = bind_closed_port();
    let server = start_scripted_server().await;
    let tower_timeout = ServiceBuilder::new().timeout(millis(20));
    for (transport, code) in [
        (
            connect_transport(&build_endpoint(closed_url)),
            Code::Unavailable,
        ),
        (
            Transport::new(tower_timeout.service(server.connect_lazy())),
            Code::Unknown,
        ),
        (
            connect_transport(&server.timeout(millis(20))),
            Code::Cancelled,
        ),
    ] {
        assert_classified(transport, code, Failed).await;
    }
}

#[tokio::test]
async fn channel_timeout_stays_failure_when_failure_codes_are_replaced() {
    let transport = connect_transport(&start_scripted_server().await.timeout(millis(20)));
    let result = run_call(Grpc::new().failures([Code::Unavailable]), &transport).await;
    assert_eq!(result, (Code::Cancelled, vec![Failed]));
}

#[tokio::test]
async fn load_shed_error_is_classified_as_resource_exhausted() {
    let channel = start_scripted_server().await.connect_lazy();
    let shedding = ServiceBuilder::new().load_shed().concurrency_limit(0);
    let transport = Transport::new(shedding.service(channel));
    assert_classified(transport, Code::ResourceExhausted, Ignored).await;
}
