//! An in-memory HTTP backend whose requests carry their own response, and a client for it.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use http::{Request, Response, StatusCode};
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{sleep, timeout};
use tower::util::BoxCloneService;
use tower::{BoxError, Service, ServiceExt, service_fn};
use tower_breaker::CircuitOpen;

use crate::support::millis;

pub type MockBody = UnsyncBoxBody<Bytes, io::Error>;
pub type MockService = BoxCloneService<Request<ResponseScript>, Response<MockBody>, Infallible>;

/// A latency that exceeds every timeout in these tests.
pub const HANG: Duration = Duration::from_hours(1000);

#[derive(Clone, Copy)]
pub struct ResponseScript {
    pub status: StatusCode,
    pub header_latency: Duration,
    /// The first data frame follows the headers immediately, and the rest at `frame_interval`.
    pub frame_count: u32,
    pub frame_interval: Duration,
    /// The time from the last data frame to the end of the body.
    pub end_delay: Duration,
    pub ends_with_error: bool,
    /// When the client drops the call.
    pub timeout: Duration,
}

impl ResponseScript {
    pub const SUCCESS: Self = Self {
        status: StatusCode::OK,
        header_latency: millis(5),
        frame_count: 1,
        frame_interval: Duration::ZERO,
        end_delay: Duration::ZERO,
        ends_with_error: false,
        timeout: Duration::from_secs(30),
    };
    pub const FAILURE: Self = Self {
        status: StatusCode::INTERNAL_SERVER_ERROR,
        ..Self::SUCCESS
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallResult {
    Succeeded,
    Failed,
    Refused,
    TimedOut,
}

pub fn build_backend() -> MockService {
    BoxCloneService::new(service_fn(async |request: Request<ResponseScript>| {
        let script = request.into_body();
        sleep(script.header_latency).await;
        let data_frames = stream::iter(0..script.frame_count).then(move |index| async move {
            if index > 0 {
                sleep(script.frame_interval).await;
            }
            Ok(Frame::data(Bytes::from_static(b"data")))
        });
        let last_frame = stream::once(async move {
            sleep(script.end_delay).await;
            if script.ends_with_error {
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            let grpc_ok = ("grpc-status".parse().unwrap(), 0.into());
            Ok(Frame::trailers(http::HeaderMap::from_iter([grpc_ok])))
        });
        let body = StreamBody::new(data_frames.chain(last_frame)).boxed_unsync();
        let response = Response::builder().status(script.status);
        Ok(response
            .header("content-type", "application/grpc")
            .body(body)
            .unwrap())
    }))
}

/// Sends one request and reads the whole response, within `script.timeout`.
pub async fn send_request<S, B>(service: S, script: ResponseScript) -> CallResult
where
    S: Service<Request<ResponseScript>, Response = Response<B>, Error: Into<BoxError>>,
    B: Body,
{
    let call = async {
        match service
            .oneshot(Request::new(script))
            .await
            .map_err(Into::into)
        {
            Err(error) if error.is::<CircuitOpen>() => CallResult::Refused,
            Ok(response) if response.status().is_success() => {
                let body = response.into_body().collect().await;
                body.map_or(CallResult::Failed, |_| CallResult::Succeeded)
            }
            _ => CallResult::Failed,
        }
    };
    timeout(script.timeout, call)
        .await
        .unwrap_or(CallResult::TimedOut)
}

/// Starts `call_count` requests `interval` apart, without waiting for earlier responses.
pub async fn send_requests<S, B>(
    service: &S,
    script: ResponseScript,
    call_count: u32,
    interval: Duration,
) -> Vec<CallResult>
where
    S: Service<Request<ResponseScript>, Response = Response<B>, Error: Into<BoxError>> + Clone,
    B: Body,
{
    join_all((0..call_count).map(async |index| {
        sleep(interval * index).await;
        send_request(service.clone(), script).await
    }))
    .await
}

pub fn count_results(results: &[CallResult], expected: CallResult) -> usize {
    results.iter().filter(|&&result| result == expected).count()
}
