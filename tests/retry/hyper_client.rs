//! hyper's client, alone and in an axum proxy, against loopback servers.

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_breaker::CircuitBreakerLayer;
use tower_breaker::retry::RetryLayer;

use crate::backend::{Server, build_streamed_body, build_trailers};
use crate::support::secs;

fn build_client<B: http_body::Body<Data: Send> + Send>() -> Client<HttpConnector, B> {
    Client::builder(TokioExecutor::new()).build_http()
}

#[tokio::test]
async fn client_with_fixed_body_type_retries_inside_spawned_task() {
    let server = Server::start(2).await;
    let mut client = ServiceBuilder::new()
        .layer(RetryLayer::http())
        .layer(CircuitBreakerLayer::http())
        .timeout(secs(10))
        .service(build_client::<Full<Bytes>>());
    let request = Request::put(&server.url).body(Full::from("data")).unwrap();
    let task = tokio::spawn(async move { client.ready().await?.call(request).await });
    assert_eq!(task.await.unwrap().unwrap().status(), 200);
    assert_eq!(server.list_bodies(), vec![("data".into(), None); 3]);
}

#[tokio::test]
async fn streamed_body_is_replayed_with_trailers() {
    let server = Server::start(1).await;
    let body = build_streamed_body(["ab", "cd"].map(Bytes::from), Some(build_trailers()));
    let request = Request::put(&server.url).header("trailer", "checksum");
    let client = RetryLayer::http().layer(build_client());
    client.oneshot(request.body(body).unwrap()).await.unwrap();
    assert_eq!(
        server.list_bodies(),
        vec![("abcd".into(), Some(build_trailers())); 2]
    );
}

#[tokio::test]
async fn post_is_retried_after_any_connector_error() {
    let connect_count = std::sync::Arc::new(std::sync::Mutex::new(0));
    let counter = connect_count.clone();
    let connector = tower::service_fn(move |_| {
        *counter.lock().unwrap() += 1;
        std::future::ready(Err::<hyper_util::rt::TokioIo<tokio::net::TcpStream>, _>(
            "DNS error",
        ))
    });
    let client = RetryLayer::http().layer(Client::builder(TokioExecutor::new()).build(connector));
    let request = Request::post("http://backend.test/").body(String::new());
    client.oneshot(request.unwrap()).await.unwrap_err();
    assert_eq!(*connect_count.lock().unwrap(), 3);
}

#[cfg(feature = "http2")]
#[tokio::test]
async fn post_is_retried_only_after_refused_stream() {
    let (listener, address) = crate::support::bind_loopback().await;
    tokio::spawn(async move {
        let (socket, _) = listener.accept().await.unwrap();
        let mut connection = h2::server::handshake(socket).await.unwrap();
        let mut reasons = [h2::Reason::REFUSED_STREAM, h2::Reason::INTERNAL_ERROR].into_iter();
        while let Some(Ok((_, mut responder))) = connection.accept().await {
            responder.send_reset(reasons.next().unwrap_or(h2::Reason::CANCEL));
        }
    });
    let client = Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build_http();
    let request = Request::post(format!("http://{address}")).body(String::new());
    let result = RetryLayer::http()
        .layer(client)
        .oneshot(request.unwrap())
        .await;
    let error = result.unwrap_err();
    let error = tower_breaker::classify::ErrorRef::new(&*error).find::<h2::Error>();
    assert_eq!(error.unwrap().reason(), Some(h2::Reason::INTERNAL_ERROR));
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn axum_proxy_replays_streamed_body_up_to_limit() {
    use axum::error_handling::HandleErrorLayer;

    for (size, expected_status, attempt_count) in [(65_536, 200, 2), (1_000_000, 503, 1)] {
        let server = Server::start(1).await;
        let backend_uri: http::Uri = server.url.parse().unwrap();
        let proxy = ServiceBuilder::new()
            .layer(HandleErrorLayer::new(async |_| {
                http::StatusCode::BAD_GATEWAY
            }))
            .layer(RetryLayer::http())
            .layer(CircuitBreakerLayer::http())
            .map_request(move |mut request: axum::extract::Request| {
                *request.uri_mut() = backend_uri.clone();
                request
            })
            .service(build_client::<axum::body::Body>());
        let url = crate::backend::serve_router(axum::Router::new().fallback_service(proxy)).await;

        let data: Bytes = (0..size).map(|index| (index % 251) as u8).collect();
        let body = build_streamed_body(data.chunks(999).map(Bytes::copy_from_slice), None);
        let response = build_client()
            .request(Request::put(url).body(body).unwrap())
            .await;
        assert_eq!(response.unwrap().status(), expected_status);
        assert!(server.list_bodies() == vec![(data, None); attempt_count]);
    }
}
