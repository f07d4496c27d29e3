//! Retries and failover: the rules on paused time, and real stacks on loopback servers.

#![cfg(feature = "retry")]

mod backend;
mod backoff;
mod bodies;
mod budget;
mod failover;
#[cfg(feature = "tonic")]
mod grpc;
mod hyper_client;
#[cfg(feature = "pool")]
mod pool;
mod properties;
#[cfg(feature = "reqwest")]
mod reqwest_client;
mod rules;
mod settings;
mod spawning;
#[path = "../support/mod.rs"]
mod support;
mod telemetry;

use http::{Method, Request};
use tower_breaker::classify::Http;
use tower_breaker::retry::{RetryLayer, RetrySettings};
use tower_breaker::{Circuit, CircuitBreakerLayer};

use crate::support::secs;

fn build_request<B>(method: Method, body: B) -> Request<B> {
    Request::builder().method(method).body(body).unwrap()
}

fn build_layer(settings: RetrySettings) -> RetryLayer<Http> {
    RetryLayer::http().with_settings(settings).unwrap()
}

/// The circuit opens after `failure_count` consecutive failures, for 60 s.
fn build_breaker(failure_count: u32) -> CircuitBreakerLayer<Http> {
    let settings = Circuit::builder().consecutive_failures(failure_count);
    CircuitBreakerLayer::http().with_circuit(settings.wait(secs(60)).build().unwrap())
}
