//! A hyper client with retries and a timeout, which sends calls at a constant rate.

use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::time::Duration;

use http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};
use tower::retry::Policy;
use tower::timeout::error::Elapsed;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tower_breaker::{CircuitBreakerLayer, CircuitOpen, StopWhenOpen};

/// Calls per second.
pub const OFFERED_RATE: u32 = 700;
const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RETRIES: u32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum CallResult {
    Success,
    Refused,
    TimedOut,
}

/// Sends calls until `end`, and returns the completion time and result of each.
pub async fn send_calls(
    server_address: SocketAddr,
    with_breaker: bool,
    end: Instant,
) -> Result<Vec<(Instant, CallResult)>, BoxError> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let hyper_client = Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build(connector);
    let client = ServiceBuilder::new()
        .retry(StopWhenOpen::new(ImmediateRetry {
            remaining_retries: MAX_RETRIES,
        }))
        .option_layer(with_breaker.then(CircuitBreakerLayer::http))
        .timeout(TIMEOUT)
        .service(hyper_client);
    let request = Request::get(format!("http://{server_address}/")).body(String::new())?;

    let mut calls = JoinSet::new();
    let mut arrivals = interval(Duration::from_secs(1) / OFFERED_RATE);
    while arrivals.tick().await < end {
        let response = client.clone().oneshot(request.clone());
        calls.spawn(async move {
            let result = match response.await {
                Ok(_) => CallResult::Success,
                Err(error) if CircuitOpen::find(&*error).is_some() => CallResult::Refused,
                Err(error) if error.is::<Elapsed>() => CallResult::TimedOut,
                // Any other error is a fault in the benchmark, and invalidates the results.
                Err(error) => return Err(error),
            };
            Ok((Instant::now(), result))
        });
    }
    calls.join_all().await.into_iter().collect()
}

#[derive(Clone)]
struct ImmediateRetry {
    remaining_retries: u32,
}

impl<Req: Clone, Res> Policy<Req, Res, BoxError> for ImmediateRetry {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut Req, result: &mut Result<Res, BoxError>) -> Option<Ready<()>> {
        result.as_ref().err()?;
        self.remaining_retries = self.remaining_retries.checked_sub(1)?;
        Some(ready(()))
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}
