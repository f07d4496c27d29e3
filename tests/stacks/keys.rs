//! `per_host()` and `per_key(..)` give each key a separate circuit.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use http::{Request, Response};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_breaker::keyed::Host;
use tower_breaker::{Circuit, CircuitBreakerLayer, CircuitOpen, Reason, State, classify};

use crate::backend::{Backend, bind_closed_port, build_client, build_get_request};
use crate::support::{MAX_FAILURES_TO_OPEN, advance_to_half_open};
use crate::{build_single_failure_circuit, is_refusal};

/// Returns the keys of requests for `urls`, which go to a mock service.
async fn list_host_keys(urls: &[&str]) -> Vec<Option<String>> {
    let layer = CircuitBreakerLayer::http().per_host();
    let service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(Response::new(()))));
    for url in urls {
        service
            .clone()
            .oneshot(build_get_request(url))
            .await
            .unwrap();
    }
    let get_key = |circuit: &Circuit| circuit.key().map(str::to_owned);
    layer.circuits().list().iter().map(get_key).collect()
}

#[tokio::test]
async fn failing_host_affects_no_other_host() {
    let ((_port, failing_url), healthy) =
        (bind_closed_port(), Backend::start_with_status(200).await);
    let layer = CircuitBreakerLayer::http().per_host();
    let service = layer.layer(build_client());

    let mut refusal_count = 0;
    for _ in 0..=MAX_FAILURES_TO_OPEN {
        refusal_count += usize::from(is_refusal(
            &service
                .clone()
                .oneshot(build_get_request(&failing_url))
                .await,
        ));
        service
            .clone()
            .oneshot(build_get_request(&healthy.url))
            .await
            .unwrap();
    }
    assert!(refusal_count > 0);
    let get_circuit = |url: &str| {
        layer
            .circuits()
            .get(&Host::of(&url.parse().unwrap()).unwrap())
    };
    assert_ne!(get_circuit(&failing_url).unwrap().state(), State::Closed);
    assert_eq!(get_circuit(&healthy.url).unwrap().state(), State::Closed);
}

#[tokio::test]
async fn host_key_ignores_case_default_port_path_and_credentials() {
    for (key, urls) in [
        (
            "http://a.test:80",
            [
                "http://a.test",
                "HTTP://A.Test:80/x",
                "http://u:p@a.test/?q",
            ],
        ),
        (
            "https://a.test:443",
            ["https://a.test", "https://A.TEST:443", "HTTPS://a.test/x"],
        ),
        (
            "wss://a.test:443",
            ["wss://a.test", "WSS://a.test", "wss://a.test:443"],
        ),
        (
            "http://[::a]:80",
            ["http://[::a]", "http://[::A]", "http://[::a]:80"],
        ),
    ] {
        assert_eq!(list_host_keys(&urls).await, [Some(key.to_owned())]);
    }
}

#[tokio::test]
async fn host_key_distinguishes_scheme_host_and_port() {
    let urls = [
        "http://a.test",
        "https://a.test:80",
        "http://b.test",
        "http://a.test:81",
    ];
    assert_eq!(list_host_keys(&urls).await.len(), urls.len());
}

#[tokio::test]
async fn requests_share_circuit_without_valid_host() {
    let overlong = format!("http://{}.test", "a".repeat(300));
    assert_eq!(list_host_keys(&["/a", "/b", &overlong]).await, [None]);
}

#[tokio::test]
async fn tenants_have_separate_circuits_and_none_is_one_key() {
    let backend = Backend::start_with_status(500).await;
    let layer = CircuitBreakerLayer::http()
        .per_key(|request: &Request<_>| request.headers().get("tenant").cloned())
        .with_circuit(build_single_failure_circuit());
    let service = layer.layer(build_client());
    let is_refused = async |tenant: Option<u16>| {
        let mut request = build_get_request(&backend.url);
        if let Some(tenant) = tenant {
            request.headers_mut().insert("tenant", tenant.into());
        }
        is_refusal(&service.clone().oneshot(request).await)
    };

    for tenant in [Some(1), Some(2), None] {
        assert!(!is_refused(tenant).await);
        assert!(is_refused(tenant).await);
    }
    let listed = service.circuits().list();
    let keys: Vec<_> = listed.iter().filter_map(Circuit::key).collect();
    assert_eq!(keys, ["1", "2", "None"]);
    assert!(layer.circuits().get(&Some(3.into())).is_none());
}

#[tokio::test]
async fn key_is_refused_when_forced_open_before_first_call() {
    let layer = CircuitBreakerLayer::new(classify::Errors).per_key(|shard: &u8| *shard);
    layer.circuits().get_or_insert(7).unwrap().force_open();
    let service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(())));
    assert!(is_refusal(&service.clone().oneshot(7).await));
    service.oneshot(8).await.unwrap();
}

#[tokio::test]
async fn readiness_follows_inner_service_for_open_key() {
    let layer = CircuitBreakerLayer::new(classify::Errors).per_key(|shard: &u8| *shard);
    layer.circuits().get_or_insert(7).unwrap().force_open();
    let inner = service_fn(async |_: u8| Ok::<_, Infallible>(()));
    let mut service = layer.layer(tower::limit::ConcurrencyLimit::new(inner, 1));
    let running = service.ready().await.unwrap().call(8);

    let mut refused = tokio_test::task::spawn(service.oneshot(7));
    assert!(refused.poll().is_pending());
    drop(running);
    assert!(refused.is_woken());
    assert!(is_refusal(&refused.await));
}

#[tokio::test]
async fn refusal_loop_yields_to_other_tasks() {
    let layer = CircuitBreakerLayer::new(classify::Errors).per_key(|shard: &u8| *shard);
    layer.circuit().force_open();
    let mut service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(())));
    let has_other_task_run = Arc::new(AtomicBool::new(false));
    let flag = has_other_task_run.clone();
    tokio::spawn(async move { flag.store(true, SeqCst) });

    for _ in 0..1000 {
        assert!(is_refusal(&service.ready().await.unwrap().call(7).await));
    }
    assert!(has_other_task_run.load(SeqCst));
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn nested_services_have_separate_circuits_under_per_route() {
    use axum::{Router, routing::any};

    let build_service = |status| any(async move || http::StatusCode::from_u16(status).unwrap());
    let layer = CircuitBreakerLayer::http()
        .with_circuit(build_single_failure_circuit())
        .per_route()
        .respond_when_open();
    let tenant_router = Router::new().nest_service("/files", build_service(200));
    let app = Router::new()
        .nest_service("/failing", build_service(500))
        .nest_service("/healthy", build_service(200))
        .nest("/tenants/{id}", tenant_router)
        .layer(layer.clone());
    let url = crate::backend::serve_router(app).await;

    for (path, expected_status) in [
        ("/failing/a", 500),
        ("/failing/b/c", 503),
        ("/healthy/a", 200),
        ("/tenants/1/files/a", 200),
        ("/tenants/2/files/b", 200),
        ("/unknown", 404),
    ] {
        let response = build_client().request(build_get_request(format!("{url}{path}")));
        assert_eq!(response.await.unwrap().status(), expected_status, "{path}");
    }
    let circuits = layer.circuits().list();
    let expected_keys = [
        None,
        Some("/failing/{*path}"),
        Some("/healthy/{*path}"),
        Some("/tenants/{id}/files/{*path}"),
    ];
    assert_eq!(
        Vec::from_iter(circuits.iter().map(Circuit::key)),
        expected_keys
    );
}

#[tokio::test]
async fn refusal_gives_key_and_reason() {
    let backend = Backend::start_with_status(500).await;
    let layer = CircuitBreakerLayer::http()
        .with_circuit(build_single_failure_circuit())
        .per_host();
    let send_request = || {
        layer
            .layer(build_client())
            .oneshot(build_get_request(&backend.url))
    };
    let assert_refused = async |reason| {
        let error = send_request().await.unwrap_err();
        let refusal = CircuitOpen::find(&*error).unwrap();
        assert_eq!(
            (refusal.key(), refusal.reason()),
            (Some(&*backend.url), reason)
        );
        assert!(refusal.to_string().contains(&backend.url));
    };

    send_request().await.unwrap();
    assert_refused(Reason::ConsecutiveFailures).await;
    layer.circuit().force_open();
    assert_refused(Reason::Forced).await;
}

#[tokio::test(start_paused = true)]
async fn open_member_count_includes_open_and_half_open_keys() {
    let layer = CircuitBreakerLayer::new(classify::Errors).per_key(|shard: &u8| *shard);
    let circuits = [0, 1, 2].map(|key| layer.circuits().get_or_insert(key).unwrap());
    let read_counts = || {
        [
            layer.count_open_members(),
            layer.circuit().count_open_members(),
        ]
    };
    assert_eq!(read_counts(), [0; 2]);

    circuits[0].trip();
    advance_to_half_open(&circuits[0]).await;
    assert_eq!(circuits[0].state(), State::HalfOpen);
    circuits[1].force_open();
    assert_eq!(read_counts(), [2; 2]);
    circuits[0].reset();
    assert_eq!(read_counts(), [1; 2]);
}

#[test]
fn open_member_count_excludes_removed_endpoints() {
    let layer = CircuitBreakerLayer::http().per_endpoint();
    let [first, second, _third] = [(); 3].map(|()| layer.layer(()));
    first.circuit().force_open();
    second.circuit().force_open();
    assert_eq!(layer.count_open_members(), 2);
    drop(first);
    assert_eq!(layer.count_open_members(), 1);
}
