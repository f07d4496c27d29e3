//! Retries and failovers in `tracing` and `metrics`.

use std::fs;
use std::sync::Arc;

use http::{Method, Request};
use tower::{Layer, ServiceExt};
use tower_breaker::retry::{Failover, RetrySettings};

use crate::backend::Reply::Status;
use crate::backend::{Backend, RESET_ERROR};
use crate::{build_breaker, build_layer, build_request};

/// Causes two retries, one POST that is not retried, and two failovers.
async fn generate_events(name: &str) {
    let backend = Backend::new([Status(503), RESET_ERROR, Status(200), Status(500)]);
    let service = build_layer(RetrySettings::default().name(name)).layer(backend);
    for method in [Method::GET, Method::POST] {
        service
            .clone()
            .oneshot(build_request(method, ()))
            .await
            .unwrap();
    }
    let backends = [Backend::new([Status(502)]), Backend::default()];
    let failover = Failover::http(backends.map(|backend| build_breaker(1).layer(backend)));
    let failover = failover.with_name(name);
    for _ in 0..2 {
        failover.clone().oneshot(Request::new(())).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn each_retry_and_failover_is_one_log_event() {
    // Global, because `tracing` caches for the whole process whether a call site has a subscriber.
    let file = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    let writer = Arc::new(file.as_file().try_clone().unwrap());
    subscriber.with_ansi(false).with_writer(writer).init();
    generate_events("logged").await;

    let log = fs::read_to_string(file.path()).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("logged")).collect();
    let expected_lines = [
        r#"retrying request name="logged" attempt=1 cause=HTTP status 503 delay="#,
        r#"retrying request name="logged" attempt=2 cause=I/O error: connection reset delay="#,
        r#"not retrying request name="logged" attempt=1 cause=HTTP status 500 reason="not_idempotent""#,
        r#"failing over name="logged" to_service=1 cause=HTTP status 502"#,
        r#"failing over name="logged" to_service=1 cause=circuit_open"#,
    ];
    assert_eq!(lines.len(), expected_lines.len(), "{lines:#?}");
    for (line, expected) in lines.iter().zip(expected_lines) {
        assert!(
            line.contains(&format!("tower_breaker::retry: {expected}")),
            "{line}"
        );
    }
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn retries_and_failovers_increment_counters() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    generate_events("counted").await;

    let text = recorder.handle().render();
    let mut series: Vec<_> = text
        .lines()
        .filter(|line| line.starts_with("tower"))
        .collect();
    series.sort_unstable();
    let expected = [
        r#"tower_breaker_failovers_total{name="counted",cause="circuit_open"} 1"#,
        r#"tower_breaker_failovers_total{name="counted",cause="status"} 1"#,
        r#"tower_breaker_retries_stopped_total{name="counted",reason="not_idempotent"} 1"#,
        r#"tower_breaker_retries_total{name="counted",cause="error"} 1"#,
        r#"tower_breaker_retries_total{name="counted",cause="status"} 1"#,
    ];
    assert_eq!(series, expected);
}
