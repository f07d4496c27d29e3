//! A breaker in a generated tonic client, and one for each method of a tonic server.
//!
//! `cargo run --example grpc --features tonic`

mod support;

use futures_util::stream::Empty;
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest as Query, HealthCheckResponse as Reply};
use tower::{BoxError, Layer};
use tower_breaker::{CircuitBreakerLayer, CircuitOpen};

/// `Check` fails, and `Watch` succeeds.
struct PartiallyFailingService;

#[tonic::async_trait]
impl Health for PartiallyFailingService {
    type WatchStream = Empty<Result<Reply, Status>>;

    async fn check(&self, _: Request<Query>) -> Result<Response<Reply>, Status> {
        Err(Status::internal("the database is down"))
    }

    async fn watch(&self, _: Request<Query>) -> Result<Response<Self::WatchStream>, Status> {
        Ok(Response::new(futures_util::stream::empty()))
    }
}

fn format_result<T>(result: Result<T, Status>) -> String {
    match result {
        Ok(_) => "Ok".to_owned(),
        Err(status) if CircuitOpen::find(&status).is_some() => {
            format!("{:?}, from the client's own breaker", status.code())
        }
        Err(status) => format!("{:?}, from the server: {}", status.code(), status.message()),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (listener, url) = support::bind_loopback().await?;
    let server = Server::builder()
        .layer(
            CircuitBreakerLayer::grpc()
                .per_grpc_method()
                .respond_when_open(),
        )
        .add_service(HealthServer::new(PartiallyFailingService));
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))));
    let channel = Channel::from_shared(url)?.connect().await?;

    let mut plain = HealthClient::new(channel.clone());
    let check = async || format_result(plain.check(Query::default()).await);
    support::print_result_counts("Check, from a plain client", 50, check).await;
    let watch = async || format_result(plain.watch(Query::default()).await);
    support::print_result_counts("Watch, which has a circuit of its own", 50, watch).await;

    let mut breaker_client = HealthClient::new(CircuitBreakerLayer::grpc().layer(channel));
    let check = async || format_result(breaker_client.check(Query::default()).await);
    support::print_result_counts("Check, from a client with a breaker", 50, check).await;
    Ok(())
}
