//! A `Pool` under a generated tonic client, against servers on loopback.

use tonic::body::Body;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower_breaker::classify::WatchedBody;
use tower_breaker::pool::Pool;
use tower_breaker::{Circuit, CircuitBreakerLayer, CircuitOpen};

use crate::support::{bind_loopback, secs};

type GrpcPool = Pool<http::Request<Body>, http::Response<WatchedBody<Body>>>;

/// Starts one server for each of `codes`, which answers every call with that code.
async fn start_pool(codes: &[Code]) -> GrpcPool {
    let mut endpoints = Vec::new();
    for &code in codes {
        let (listener, address) = bind_loopback().await;
        let intercept = move |request: Request<()>| match code {
            Code::Ok => Ok(request),
            code => Err(Status::new(code, "scripted failure")),
        };
        let (_, health) = tonic_health::server::health_reporter();
        let service = tonic::service::interceptor::InterceptedService::new(health, intercept);
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
        let endpoint = Channel::from_shared(format!("http://{address}")).unwrap();
        endpoints.push((address, endpoint.connect_lazy()));
    }
    // The open duration outlasts the test, so that no probe depends on the machine's speed.
    let circuit = Circuit::builder().wait(secs(3600)).build().unwrap();
    Pool::from_endpoints(CircuitBreakerLayer::grpc().with_circuit(circuit), endpoints)
}

async fn check_health(pool: &GrpcPool) -> Result<(), Status> {
    fn assert_shareable(_: &(impl Clone + Send + Sync)) {}
    let mut client = HealthClient::new(pool.clone());
    assert_shareable(&client);
    let task = tokio::spawn(async move { client.check(HealthCheckRequest::default()).await });
    task.await.unwrap().map(drop)
}

#[tokio::test]
async fn generated_client_avoids_failing_endpoint() {
    let pool = start_pool(&[Code::Internal, Code::Ok, Code::Ok]).await;
    let mut failure_count = 0;
    for _ in 0..200 {
        failure_count += usize::from(check_health(&pool).await.is_err());
    }
    assert!(
        (1..=20).contains(&failure_count),
        "{failure_count} of 200 calls failed"
    );
}

#[tokio::test]
async fn open_pool_returns_unavailable() {
    let pool = start_pool(&[Code::Internal; 2]).await;
    for _ in 0..60 {
        check_health(&pool).await.unwrap_err();
    }
    let status = check_health(&pool).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert!(CircuitOpen::find(&status).is_some());
}

#[tokio::test]
async fn empty_pool_returns_unavailable() {
    let status = check_health(&start_pool(&[]).await).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(status.message(), "the pool has no endpoints");
}
