//! `watch_body()` defers the outcome until the body ends.

use std::convert::Infallible;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use tokio::time::advance;
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::classify::{Http, WatchedBody};
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, State};

use crate::RecordedOutcome::{Dropped, Failed, Succeeded};
use crate::backend::{
    Backend, build_client, build_get_request, serve_interrupted_body, serve_response, serve_router,
};
use crate::support::{advance_to_half_open, secs};
use crate::{list_recorded_outcomes, run_with_timeout};

async fn fetch_watched_body(url: &str) -> (WatchedBody<Incoming>, Circuit) {
    let layer = CircuitBreakerLayer::http().watch_body();
    let mut request = build_get_request(url);
    request
        .headers_mut()
        .insert("te", "trailers".parse().unwrap());
    let response = run_with_timeout(layer.layer(build_client()).oneshot(request)).await;
    (response.unwrap().into_body(), layer.circuit().clone())
}

#[tokio::test]
async fn body_error_after_200_is_one_failure() {
    let (url, interrupt) = serve_interrupted_body(b"first").await;
    let (mut body, circuit) = fetch_watched_body(&url).await;
    body.frame().await.unwrap().unwrap();
    assert_eq!(list_recorded_outcomes(&circuit), []);

    interrupt.notify_one();
    let error = body.frame().await.unwrap().unwrap_err();
    assert!(error.is::<hyper::Error>(), "the error passes unwrapped");
    drop(body);
    assert_eq!(list_recorded_outcomes(&circuit), [Failed]);
}

#[tokio::test]
async fn head_determines_outcome_without_watch_body() {
    let (url, interrupt) = serve_interrupted_body(b"first").await;
    let layer = CircuitBreakerLayer::http();
    let response: Response<Incoming> = layer
        .layer(build_client())
        .oneshot(build_get_request(url))
        .await
        .unwrap();
    interrupt.notify_one();
    response.collect().await.unwrap_err();
    assert_eq!(list_recorded_outcomes(layer.circuit()), [Succeeded]);
}

#[tokio::test]
async fn failure_status_and_empty_body_are_recorded_without_polling() {
    for (status, outcome) in [(503, Failed), (204, Succeeded)] {
        let (body, circuit) =
            fetch_watched_body(&Backend::start_with_status(status).await.url).await;
        assert_eq!(list_recorded_outcomes(&circuit), [outcome]);
        assert!(body.is_end_stream());
        drop(body);
        assert_eq!(list_recorded_outcomes(&circuit), [outcome]);
    }
}

#[tokio::test]
async fn watched_body_forwards_size_hint_and_end_of_stream() {
    let (mut body, circuit) =
        fetch_watched_body(&serve_response(|| Response::new("12345".into())).await).await;
    assert_eq!(body.size_hint().exact(), Some(5));
    while !body.is_end_stream() {
        assert_eq!(list_recorded_outcomes(&circuit), []);
        body.frame().await.unwrap().unwrap();
    }
    assert_eq!(body.size_hint().exact(), Some(0));
    assert_eq!(list_recorded_outcomes(&circuit), [Succeeded]);
}

#[tokio::test]
async fn watched_body_forwards_data_and_trailers() {
    let url = serve_response(|| {
        let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), 3.into())]);
        let data = |text| Frame::data(Bytes::from(text));
        let frames = [data("1"), data("2"), Frame::trailers(trailers)];
        let body = StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>)));
        let head = Response::builder().header("trailer", "sum");
        head.body(Body::new(body)).unwrap()
    });
    let (body, circuit) = fetch_watched_body(&url.await).await;
    let collected = body.collect().await.unwrap();
    assert_eq!(collected.trailers().unwrap()["sum"], "3");
    assert_eq!(collected.to_bytes(), "12");
    assert_eq!(list_recorded_outcomes(&circuit), [Succeeded]);
}

#[tokio::test]
async fn endless_body_streams_unbuffered_and_succeeds_when_dropped() {
    let chunk = Ok::<_, Infallible>(Bytes::from_static(&[0; 16 << 10]));
    let url =
        serve_response(move || Response::new(Body::from_stream(stream::repeat(chunk.clone()))));
    let (mut body, circuit) = fetch_watched_body(&url.await).await;
    for _ in 0..100 {
        assert!(
            run_with_timeout(body.frame())
                .await
                .unwrap()
                .unwrap()
                .is_data()
        );
    }
    assert_eq!(list_recorded_outcomes(&circuit), []);
    drop(body);
    assert_eq!(list_recorded_outcomes(&circuit), [Succeeded]);
}

#[tokio::test]
async fn body_dropped_while_awaiting_first_frame_is_dropped_call() {
    let build_pending_body = || Body::from_stream(stream::pending::<Result<Bytes, Infallible>>());
    let (mut body, circuit) =
        fetch_watched_body(&serve_response(move || Response::new(build_pending_body())).await)
            .await;
    assert!(body.frame().now_or_never().is_none());
    drop(body);
    assert_eq!(list_recorded_outcomes(&circuit), [Dropped]);
}

#[tokio::test]
async fn body_dropped_by_hyper_after_last_byte_is_success() {
    // Only its Content-Length marks the end of this body.
    let handler = async || {
        let frames = stream::iter([Ok::<_, Infallible>("12345")]).chain(stream::pending());
        ([("content-length", "5")], Body::from_stream(frames))
    };
    let layer = CircuitBreakerLayer::http().watch_body().respond_when_open();
    let app = axum::Router::new().fallback(handler).layer(layer.clone());
    let response = build_client().request(build_get_request(serve_router(app).await));
    let body = response.await.unwrap().collect().await.unwrap();
    assert_eq!(body.to_bytes(), "12345");
    assert_eq!(list_recorded_outcomes(layer.circuit()), [Succeeded]);
}

#[tokio::test(start_paused = true)]
async fn probe_idle_after_head_succeeds_once_at_probe_timeout() {
    let circuit = Circuit::builder().successes_to_close(2).build().unwrap();
    circuit.trip();
    advance_to_half_open(&circuit).await;
    let layer = CircuitBreakerLayer::http().with_circuit(circuit.clone());
    let echo = service_fn(async |request: Request<Body>| {
        Ok::<_, Infallible>(Response::new(request.into_body()))
    });
    let service = layer.watch_body().layer(echo);
    let subscribe = async || {
        let events = stream::once(async { Ok::<_, Infallible>("event") }).chain(stream::pending());
        let request = Request::new(Body::from_stream(events));
        service.clone().oneshot(request).await.unwrap().into_body()
    };

    let mut first = subscribe().await;
    advance(secs(10)).await;
    first.frame().await.unwrap().unwrap();
    let _second = subscribe().await;
    advance(secs(9)).await;
    assert_eq!(circuit.state(), State::HalfOpen);
    advance(secs(1)).await;
    assert_eq!(circuit.state(), State::Closed);
}

#[tokio::test]
async fn frame_closure_classifies_each_response_with_own_state() {
    let mut received = Vec::new();
    let layer = CircuitBreakerLayer::new(Http::new().watch_frames(move |data| {
        received.extend_from_slice(data);
        received
            .starts_with(b"data: 1\nevent: error")
            .then_some(Outcome::Failure)
    }));
    let service = layer.layer(build_client());
    for (chunks, expected) in [
        (
            &["data: 1\n", "event: er", "ror\n", "data: 2\n"][..],
            &[Failed][..],
        ),
        (&["data: 1\n", "data: 2\n"], &[Succeeded, Failed]),
        (&["data: 1\nevent: error"], &[Succeeded, Failed, Failed]),
    ] {
        let url = serve_response(move || match chunks {
            // With Content-Length, the only data frame is also the end of the body.
            &[chunk] => Response::new(chunk.into()),
            _ => Response::new(Body::from_stream(
                stream::iter(chunks).map(|&chunk| Ok::<_, Infallible>(chunk)),
            )),
        });
        let response = service.clone().oneshot(build_get_request(url.await)).await;
        let body = response.unwrap().collect().await.unwrap().to_bytes();
        assert_eq!(body, chunks.concat());
        assert_eq!(list_recorded_outcomes(layer.circuit()), expected);
    }
}
