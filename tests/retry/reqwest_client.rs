//! reqwest's client as a service, against loopback servers.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use axum::response::Redirect;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::{Body, Client, Method, Request, Url};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_breaker::CircuitBreakerLayer;
use tower_breaker::retry::{Failover, RetryLayer, RetrySettings};

use crate::backend::{Server, bind_closed_port, build_streamed_body, serve_router};
use crate::build_layer;

fn build_client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

#[tokio::test]
async fn in_memory_and_streamed_bodies_are_replayed() {
    let streamed_body = build_streamed_body(["da", "ta"].map(Bytes::from), None);
    for body in [Body::from("data"), Body::wrap(streamed_body)] {
        let (server, client) = (Server::start(2).await, build_client());
        let request = client.put(&server.url).body(body).build().unwrap();
        let client = RetryLayer::http().layer(CircuitBreakerLayer::http().layer(client));
        let task = tokio::spawn(async move { client.oneshot(request).await });
        assert_eq!(task.await.unwrap().unwrap().text().await.unwrap(), "data");
        assert_eq!(server.list_bodies(), vec![("data".into(), None); 3]);
    }
}

#[tokio::test]
async fn body_above_limit_is_sent_once() {
    let streamed_body = build_streamed_body(["da", "ta"].map(Bytes::from), None);
    for body in [Body::from("data"), Body::wrap(streamed_body)] {
        let (server, client) = (Server::start(1).await, build_client());
        let request = client.put(&server.url).body(body).build().unwrap();
        let client = build_layer(RetrySettings::default().max_body_size(3)).layer(client);
        assert_eq!(client.oneshot(request).await.unwrap().status(), 503);
        assert_eq!(server.list_bodies(), [("data".into(), None)]);
    }
}

#[tokio::test]
async fn in_memory_body_follows_temporary_redirect() {
    let (server, client) = (Server::start(0).await, build_client());
    let url = serve_router(Router::new().fallback(Redirect::temporary(&server.url))).await;
    let request = client.post(url).body("data").build().unwrap();
    let response = RetryLayer::http().layer(client).oneshot(request).await;
    assert_eq!(response.unwrap().text().await.unwrap(), "data");
}

#[tokio::test]
async fn processed_post_is_not_resent_after_redirect_to_closed_port() {
    let (_socket, closed_url) = bind_closed_port();
    for (method, assume_no_redirects, expected) in [
        (Method::POST, false, 1),
        (Method::PUT, false, 3),
        (Method::POST, true, 3),
    ] {
        let (call_count, redirect) = (Arc::new(AtomicUsize::new(0)), Redirect::to(&closed_url));
        let counter = call_count.clone();
        let handler = async move |_: Bytes| {
            counter.fetch_add(1, Relaxed);
            redirect
        };
        let url = serve_router(Router::new().fallback(handler)).await;
        let layer = build_layer(RetrySettings::default().assume_no_redirects(assume_no_redirects));
        let request = build_client().request(method, url).body("data").build();
        let request = request.unwrap();

        let service = layer.layer(build_client());
        let result = service.oneshot(request.try_clone().unwrap()).await;
        let error = result.unwrap_err().downcast::<reqwest::Error>().unwrap();
        assert!(error.is_connect());
        assert_eq!(call_count.swap(0, Relaxed), expected);

        // A boxed `anyhow::Error` omits reqwest's error from its chain.
        let service = layer.layer(build_client().map_err(anyhow::Error::from));
        service.oneshot(request).await.unwrap_err();
        assert_eq!(call_count.load(Relaxed), expected);
    }
}

#[tokio::test]
async fn post_fails_over_across_base_urls_and_streams_response() {
    let (_socket, closed_url) = bind_closed_port();
    // The response never ends, so a layer that buffered it would not return.
    let handler = async |prompt: Bytes| {
        let chunks = stream::iter([Ok::<_, Infallible>(prompt)]).chain(stream::pending());
        axum::body::Body::from_stream(chunks)
    };
    let url = serve_router(Router::new().route("/v2/chat", axum::routing::post(handler))).await;

    let build_provider = |base_url: String| {
        let base_url = Url::parse(&base_url).unwrap();
        ServiceBuilder::new()
            .layer(CircuitBreakerLayer::http())
            .map_request(move |mut request: Request| {
                *request.url_mut() = base_url.join(&request.url().path()[1..]).unwrap();
                request
            })
            .service(build_client())
    };
    let providers = [format!("{closed_url}/v1/"), format!("{url}/v2/")].map(build_provider);
    let request = build_client()
        .post(format!("{closed_url}/chat"))
        .body("prompt");
    let response = Failover::http(providers)
        .assume_no_redirects()
        .oneshot(request.build().unwrap())
        .await;
    assert_eq!(response.unwrap().chunk().await.unwrap().unwrap(), "prompt");
}
