//! `respond_when_open()` and `per_route()` in an axum `Router`, and a client in its `State`.

use axum::Router;
use axum::extract::{Path, State as StateExtractor};
use axum::routing::get as route_get;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tower::{Layer, ServiceExt};
use tower_breaker::{Circuit, CircuitBreaker, CircuitBreakerLayer, CircuitOpen, State, classify};

use crate::backend::{Backend, Client, build_client, build_get_request, serve_router};
use crate::support::MAX_FAILURES_TO_OPEN;
use crate::{build_single_failure_circuit, build_single_failure_settings};

fn build_router() -> Router {
    let respond = async |Path(status): Path<u16>| StatusCode::from_u16(status).unwrap();
    Router::new()
        .route("/orders/{status}", route_get(respond))
        .route("/users/{status}", route_get(respond))
}

/// Each request uses a new connection, for which axum applies the layer again.
async fn fetch_path(url: &str, path: &str) -> Response<Incoming> {
    build_client()
        .request(build_get_request(format!("{url}{path}")))
        .await
        .unwrap()
}

fn list_keys(circuits: &[Circuit]) -> Vec<Option<&str>> {
    circuits.iter().map(Circuit::key).collect()
}

#[tokio::test]
async fn failing_route_opens_across_connections_and_other_routes_stay_closed() {
    let layer = CircuitBreakerLayer::http().per_route().respond_when_open();
    let url = serve_router(build_router().layer(layer.clone())).await;

    let mut statuses = Vec::new();
    for _ in 0..=MAX_FAILURES_TO_OPEN {
        statuses.push(fetch_path(&url, "/orders/500").await.status().as_u16());
        assert_eq!(fetch_path(&url, "/users/200").await.status(), 200);
    }
    assert_eq!(statuses[0], 500);
    assert!(statuses.contains(&503), "{statuses:?}");
    let circuits = layer.circuits().list();
    assert_eq!(
        list_keys(&circuits),
        [Some("/orders/{status}"), Some("/users/{status}")]
    );
}

#[tokio::test]
async fn refusal_is_empty_503_with_only_retry_after() {
    let circuit = build_single_failure_settings()
        .name("secret")
        .build()
        .unwrap();
    let layer = CircuitBreakerLayer::http().with_circuit(circuit);
    let url = serve_router(build_router().layer(layer.respond_when_open())).await;
    fetch_path(&url, "/orders/500").await;

    let (head, body) = fetch_path(&url, "/users/200").await.into_parts();
    assert_eq!(head.status, 503);
    let seconds: u64 = head.headers["retry-after"]
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!((3000..=3600).contains(&seconds), "{seconds}");
    let mut names: Vec<_> = head.headers.keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["content-length", "date", "retry-after"]);
    assert_eq!(body.collect().await.unwrap().to_bytes(), "");
}

#[tokio::test]
async fn circuit_persists_in_every_axum_layer_position() {
    let layer = || {
        let layer = CircuitBreakerLayer::http().with_circuit(build_single_failure_circuit());
        layer.per_route().respond_when_open()
    };
    let failing_handler = async || StatusCode::INTERNAL_SERVER_ERROR;
    let route = |handler| Router::new().route("/orders/500", handler);
    for app in [
        build_router().layer(layer()),
        build_router().route_layer(layer()),
        build_router().layer(layer().watch_body()),
        build_router().layer(layer()).with_state(()),
        route(route_get(failing_handler).layer(layer())),
        route(route_get(axum::handler::Handler::layer(
            failing_handler,
            layer(),
        ))),
    ] {
        let url = serve_router(app).await;
        assert_eq!(fetch_path(&url, "/orders/500").await.status(), 500);
        assert_eq!(fetch_path(&url, "/orders/500").await.status(), 503);
    }
}

#[tokio::test]
async fn nested_routes_keep_prefix_and_unmatched_paths_share_circuit() {
    let layer = CircuitBreakerLayer::http().per_route().respond_when_open();
    let url = serve_router(
        Router::new()
            .nest("/v1", build_router())
            .layer(layer.clone()),
    )
    .await;
    for path in ["/v1/users/200", "/v1/users/204", "/a", "/b", "/v1/c"] {
        fetch_path(&url, path).await;
    }
    let circuits = layer.circuits().list();
    assert_eq!(list_keys(&circuits), [None, Some("/v1/users/{status}")]);
    assert_eq!(
        layer
            .circuits()
            .keyless()
            .unwrap()
            .snapshot()
            .totals
            .succeeded,
        3
    );
}

#[tokio::test]
async fn client_in_state_shares_circuit_between_requests() {
    #[derive(Clone)]
    struct App {
        billing: CircuitBreaker<Client, classify::Http>,
        url: String,
    }

    async fn charge_order(StateExtractor(app): StateExtractor<App>) -> StatusCode {
        match app.billing.oneshot(build_get_request(app.url)).await {
            Ok(response) => response.status(),
            Err(error) if CircuitOpen::find(&*error).is_some() => StatusCode::ACCEPTED,
            Err(_) => StatusCode::BAD_GATEWAY,
        }
    }

    let backend = Backend::start_with_status(500).await;
    let layer = CircuitBreakerLayer::http().with_circuit(build_single_failure_circuit());
    let app = App {
        billing: layer.layer(build_client()),
        url: backend.url.clone(),
    };
    let url = serve_router(
        Router::new()
            .route("/", route_get(charge_order))
            .with_state(app),
    )
    .await;
    assert_eq!(fetch_path(&url, "/").await.status(), 500);
    assert_eq!(fetch_path(&url, "/").await.status(), 202);
    assert_eq!(
        (backend.get_request_count(), layer.circuit().state()),
        (1, State::Open)
    );
}
