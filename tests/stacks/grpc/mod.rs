//! tonic clients and servers. Each request is a script for the server to run.

mod client;
mod codes;
mod malformed_requests;
mod server;
mod streams;
mod web;

use axum::Router;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest as Script, HealthCheckResponse as Reply};
use tonic_prost::ProstCodec;
use tower::{Layer, service_fn};
use tower_breaker::{Circuit, CircuitBreaker, CircuitBreakerLayer, classify};

use crate::backend::serve_router;

type BreakerChannel = CircuitBreaker<Channel, classify::Grpc>;
type ReplyStream = BoxStream<'static, Result<Reply, Status>>;

/// The steps are `reply`, `repeat`, `hang`, or the number of a status to end with. A pushback may
/// follow the number: `14:500`.
fn build_script(steps: &str) -> Script {
    Script {
        service: steps.to_owned(),
    }
}

fn build_failure_script(code: Code) -> Script {
    build_script(&(code as i32).to_string())
}

fn run_step(step: &str) -> ReplyStream {
    let reply = Ok(Reply { status: 1 });
    match step {
        "reply" => stream::iter([reply]).boxed(),
        "repeat" => stream::repeat(reply).boxed(),
        "hang" => stream::pending().boxed(),
        _ => {
            let mut parts = step.split(':');
            let code = Code::from_bytes(parts.next().unwrap().as_bytes());
            let mut status = Status::new(code, "as scripted");
            if let Some(pushback) = parts.next() {
                let metadata = status.metadata_mut();
                metadata.insert("grpc-retry-pushback-ms", pushback.parse().unwrap());
            }
            stream::iter([Err(status)]).boxed()
        }
    }
}

fn run_script(script: Script) -> ReplyStream {
    let steps: Vec<_> = script.service.split_whitespace().map(run_step).collect();
    stream::iter(steps).flatten().boxed()
}

/// Delays the head until the first step has run, so that a status there is trailers-only.
async fn build_stream_response(mut replies: ReplyStream) -> Result<Response<ReplyStream>, Status> {
    let first = replies.try_next().await?;
    Ok(Response::new(
        stream::iter(first.map(Ok)).chain(replies).boxed(),
    ))
}

/// Serves every method as a bidirectional stream, which on the wire covers all four kinds.
async fn start_scripted_server() -> Endpoint {
    let handle = async |request: axum::extract::Request| {
        let method = service_fn(|scripts: Request<Streaming<Script>>| {
            build_stream_response(
                scripts
                    .into_inner()
                    .map_ok(run_script)
                    .try_flatten()
                    .boxed(),
            )
        });
        let mut grpc = tonic::server::Grpc::new(ProstCodec::<Reply, Script>::default());
        grpc.streaming(method, request).await
    };
    build_endpoint(serve_router(Router::new().fallback(handle)).await)
}

fn build_endpoint(url: String) -> Endpoint {
    Endpoint::from_shared(url).unwrap()
}

fn wrap_channel(endpoint: &Endpoint, circuit: &Circuit) -> BreakerChannel {
    let layer = CircuitBreakerLayer::grpc().with_circuit(circuit.clone());
    layer.layer(endpoint.connect_lazy())
}

/// A generated client with a default circuit.
fn connect_client(endpoint: &Endpoint) -> (HealthClient<BreakerChannel>, Circuit) {
    let circuit = Circuit::default();
    (HealthClient::new(wrap_channel(endpoint, &circuit)), circuit)
}
