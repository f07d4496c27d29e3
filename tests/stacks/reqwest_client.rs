//! `reqwest::Client` as a service, and the layer as reqwest middleware.

use axum::response::Redirect;
use reqwest::{Client, Method, Request, Response, StatusCode};
use tower::{Layer, ServiceExt};
use tower_breaker::CircuitBreakerLayer;

use crate::RecordedOutcome::{Failed, Ignored, Succeeded};
use crate::backend::{
    Backend, bind_closed_port, serve_interrupted_body, serve_response, serve_router,
};
use crate::{build_single_failure_circuit, is_refusal, list_recorded_outcomes};

fn build_client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

fn build_get_request(url: &str) -> Request {
    Request::new(Method::GET, url.parse().unwrap())
}

#[tokio::test]
async fn responses_are_classified_by_status_and_keep_type() {
    for (status, outcome) in [
        (200, Succeeded),
        (404, Succeeded),
        (429, Ignored),
        (503, Failed),
    ] {
        let request = build_get_request(&Backend::start_with_status(status).await.url);
        let layer = CircuitBreakerLayer::http();
        let service = layer.layer(build_client());
        let call = tokio::spawn(async move { service.oneshot(request).await });
        let response: Response = call.await.unwrap().unwrap();
        assert_eq!(response.status(), status);
        assert_eq!(list_recorded_outcomes(layer.circuit()), [outcome]);
    }
}

#[tokio::test]
async fn connection_error_fails_and_builder_error_is_ignored() {
    let (_port, url) = bind_closed_port();
    for (url, outcome) in [(url.replace("http", "ftp"), Ignored), (url, Failed)] {
        let layer = CircuitBreakerLayer::http();
        let error = layer
            .layer(build_client())
            .oneshot(build_get_request(&url))
            .await
            .unwrap_err();
        assert!(error.is::<reqwest::Error>());
        assert_eq!(list_recorded_outcomes(layer.circuit()), [outcome]);
    }
}

#[tokio::test]
async fn unreachable_host_leaves_other_hosts_closed() {
    let ((_port, unreachable_url), healthy) =
        (bind_closed_port(), Backend::start_with_status(200).await);
    let layer = CircuitBreakerLayer::http().with_circuit(build_single_failure_circuit());
    let service = layer.per_host().layer(build_client());
    assert!(!is_refusal(
        &service
            .clone()
            .oneshot(build_get_request(&unreachable_url))
            .await
    ));
    assert!(is_refusal(
        &service
            .clone()
            .oneshot(build_get_request(&unreachable_url))
            .await
    ));
    assert_eq!(
        service
            .oneshot(build_get_request(&healthy.url))
            .await
            .unwrap()
            .status(),
        200
    );
}

#[tokio::test]
async fn watched_body_error_is_failure() {
    let (url, interrupt) = serve_interrupted_body(b"first").await;
    let layer = CircuitBreakerLayer::http().watch_body();
    let mut response = layer
        .layer(build_client())
        .oneshot(build_get_request(&url))
        .await
        .unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "first");
    interrupt.notify_one();
    response.chunk().await.unwrap_err();
    assert_eq!(list_recorded_outcomes(layer.circuit()), [Failed]);
}

#[tokio::test]
async fn watched_response_keeps_url_length_and_remote_address() {
    let url = serve_response(|| http::Response::new("12345".into())).await + "/orders?page=2";
    let layer = CircuitBreakerLayer::http().watch_body();
    let response = layer
        .layer(build_client())
        .oneshot(build_get_request(&url))
        .await
        .unwrap();
    assert_eq!(response.url().as_str(), url);
    assert_eq!(response.content_length(), Some(5));
    assert_eq!(
        response.remote_addr().map(|peer| peer.port()),
        response.url().port()
    );
    assert_eq!(list_recorded_outcomes(layer.circuit()), []);
    assert_eq!(response.text().await.unwrap(), "12345");
    assert_eq!(list_recorded_outcomes(layer.circuit()), [Succeeded]);
}

async fn serve_redirect(location: String) -> String {
    let redirect = axum::routing::get(async move || Redirect::temporary(&location));
    let app = axum::Router::new().route("/redirect", redirect);
    serve_router(app.fallback(StatusCode::SERVICE_UNAVAILABLE)).await + "/redirect"
}

#[tokio::test]
async fn redirected_failure_counts_only_against_same_host() {
    let other_host = Backend::start_with_status(503).await;
    for (location, expected) in [(other_host.url, Succeeded), ("/failing".to_owned(), Failed)] {
        let layer = CircuitBreakerLayer::http().per_host();
        let request = build_get_request(&serve_redirect(location).await);
        let response = layer.layer(build_client()).oneshot(request).await.unwrap();
        assert_eq!(response.status(), 503);
        assert_eq!(
            list_recorded_outcomes(&layer.circuits().list()[0]),
            [expected]
        );
    }
}

#[tokio::test]
async fn failure_counts_when_key_is_url_of_another_host() {
    let backend = Backend::start_with_status(503).await;
    let layer = CircuitBreakerLayer::http().per_key(|_: &Request| "https://tenant.example");
    let request = build_get_request(&backend.url);
    layer.layer(build_client()).oneshot(request).await.unwrap();
    assert_eq!(
        list_recorded_outcomes(&layer.circuits().list()[0]),
        [Failed]
    );
}

#[tokio::test]
async fn body_error_from_redirect_target_is_not_failure_of_origin() {
    let (target_url, interrupt) = serve_interrupted_body(b"first").await;
    let layer = CircuitBreakerLayer::http().watch_body().per_host();
    let request = build_get_request(&serve_redirect(target_url).await);
    let response = layer.layer(build_client()).oneshot(request).await.unwrap();
    interrupt.notify_one();
    response.bytes().await.unwrap_err();
    assert_eq!(
        list_recorded_outcomes(&layer.circuits().list()[0]),
        [Succeeded]
    );
}

#[tokio::test]
async fn failure_counts_when_inner_layer_changes_url() {
    let ((_socket, url), backend) = (bind_closed_port(), Backend::start_with_status(503).await);
    let client = build_client().map_request(|_: Request| build_get_request(&backend.url));
    let layer = CircuitBreakerLayer::http();
    layer
        .layer(client.clone())
        .oneshot(build_get_request(&url))
        .await
        .unwrap();
    assert_eq!(list_recorded_outcomes(layer.circuit()), [Failed]);

    // This conversion replaces the URL with a placeholder.
    let client = client.map_response(|response| Response::from(http::Response::from(response)));
    let layer = CircuitBreakerLayer::http().per_host();
    layer
        .layer(client)
        .oneshot(build_get_request(&url))
        .await
        .unwrap();
    assert_eq!(
        list_recorded_outcomes(&layer.circuits().list()[0]),
        [Failed]
    );
}

#[cfg(feature = "reqwest-middleware")]
mod middleware {
    use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, Middleware};
    use reqwest_retry::RetryTransientMiddleware;
    use reqwest_retry::policies::ExponentialBackoff;
    use tower_breaker::{CircuitOpen, State};

    use super::*;
    use crate::support::millis;

    fn build_middleware_client(layer: impl Middleware) -> ClientWithMiddleware {
        ClientBuilder::new(build_client()).with(layer).build()
    }

    #[tokio::test]
    async fn refusal_is_found_in_error_and_skips_backend() {
        let backend = Backend::start_with_status(500).await;
        let client = build_middleware_client(
            CircuitBreakerLayer::http().with_circuit(build_single_failure_circuit()),
        );
        assert_eq!(client.get(&backend.url).send().await.unwrap().status(), 500);

        let error = client.get(&backend.url).send().await.unwrap_err();
        assert!(CircuitOpen::find(&error).unwrap().retry_after().is_some());
        assert_eq!(backend.get_request_count(), 1);
    }

    #[tokio::test]
    async fn inner_errors_keep_type_and_hosts_stay_isolated() {
        let ((_port, unreachable_url), healthy) =
            (bind_closed_port(), Backend::start_with_status(200).await);
        let layer = CircuitBreakerLayer::http().with_circuit(build_single_failure_circuit());
        let client = build_middleware_client(layer.per_host());

        let error = client.get(&unreachable_url).send().await.unwrap_err();
        assert!(matches!(error, Error::Reqwest(error) if error.is_connect()));
        assert!(
            CircuitOpen::find(&client.get(&unreachable_url).send().await.unwrap_err()).is_some()
        );
        assert_eq!(client.get(&healthy.url).send().await.unwrap().status(), 200);
    }

    #[tokio::test]
    async fn middleware_supports_key_closure_and_watch_body() {
        let (url, interrupt) = serve_interrupted_body(b"first").await;
        let layer = CircuitBreakerLayer::http()
            .with_circuit(build_single_failure_circuit())
            .watch_body()
            .per_key(|request: &Request| request.url().path().to_owned());
        let response = build_middleware_client(layer.clone())
            .get(url + "/feed")
            .send()
            .await
            .unwrap();
        interrupt.notify_one();
        response.bytes().await.unwrap_err();
        assert_eq!(layer.circuits().get("/feed").unwrap().state(), State::Open);
    }

    fn build_retry_middleware() -> impl Middleware {
        let policy = ExponentialBackoff::builder().retry_bounds(millis(1), millis(1));
        RetryTransientMiddleware::new_with_policy(policy.build_with_max_retries(2))
    }

    #[tokio::test]
    async fn refusal_is_found_through_outer_reqwest_retry() {
        let backend = Backend::start_with_status(503).await;
        let client = ClientBuilder::new(build_client())
            .with(build_retry_middleware())
            .with(CircuitBreakerLayer::http().with_circuit(build_single_failure_circuit()))
            .build();
        for refused_attempt in ["second", "first"] {
            let error = client.get(&backend.url).send().await.unwrap_err();
            assert!(
                CircuitOpen::find(&error).is_some(),
                "{refused_attempt}: {error:?}"
            );
        }
        assert_eq!(backend.get_request_count(), 1);
    }

    #[tokio::test]
    async fn refusal_keeps_message_and_downcasts_from_anyhow() {
        let backend = Backend::start_with_status(200).await;
        let layer = CircuitBreakerLayer::http();
        layer.circuit().force_open();
        let error = build_middleware_client(layer)
            .get(&backend.url)
            .send()
            .await
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            CircuitOpen::find(&error).unwrap().to_string()
        );
        assert!(matches!(error, Error::Middleware(error) if error.is::<CircuitOpen>()));
    }

    #[tokio::test]
    async fn caller_errors_are_ignored_through_inner_reqwest_retry() {
        let (_socket, url) = bind_closed_port();
        let mut streaming_request = build_get_request(&url);
        let chunks = futures_util::stream::iter([Ok::<_, std::io::Error>("chunk")]);
        *streaming_request.body_mut() = Some(reqwest::Body::wrap_stream(chunks));
        for (request, expected) in [
            (build_get_request(&url.replace("http", "ftp")), Ignored),
            (streaming_request, Ignored),
            (build_get_request(&url), Failed),
        ] {
            let layer = CircuitBreakerLayer::http();
            let client = ClientBuilder::new(build_client()).with(layer.clone());
            let client = client.with(build_retry_middleware()).build();
            let error = client.execute(request).await.unwrap_err();
            assert_eq!(
                list_recorded_outcomes(layer.circuit()),
                [expected],
                "{error:?}"
            );
        }
    }
}
