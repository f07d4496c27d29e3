//! What a circuit writes to `tracing`.
//!
//! This is a separate crate because `tracing` caches, for the whole process, whether an event had a
//! subscriber when it first fired.

mod support;

use std::convert::Infallible;
use std::fs;
use std::sync::Arc;

use http::{Request, Response};
use tempfile::NamedTempFile;
use tokio::time::advance;
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, classify};
use tracing::Level;
use tracing::subscriber::DefaultGuard;

use crate::support::{advance_to_half_open, record_outcomes, secs};

/// Captures the events of the current thread.
struct LogCapture {
    file: NamedTempFile,
    _guard: DefaultGuard,
}

impl LogCapture {
    fn new() -> Self {
        let file = NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .with_ansi(false)
            .without_time()
            .with_writer(Arc::new(file.reopen().unwrap()));
        let _guard = tracing::subscriber::set_default(subscriber.finish());
        Self { file, _guard }
    }

    fn read_lines(&self) -> Vec<String> {
        let text = fs::read_to_string(self.file.path()).unwrap();
        text.lines().map(|line| line.trim().to_owned()).collect()
    }
}

fn flap_circuit(circuit: &Circuit, cycle_count: usize) {
    for _ in 0..cycle_count {
        circuit.trip();
        circuit.reset();
    }
}

#[tokio::test(start_paused = true)]
async fn each_transition_logs_one_line_and_calls_log_none() {
    let log = LogCapture::new();
    let settings = Circuit::builder().name("billing").consecutive_failures(3);
    let circuit = settings.wait(secs(5)).build().unwrap();
    let layer = CircuitBreakerLayer::new(classify::Errors).with_circuit(circuit.clone());
    let echo = layer.layer(service_fn(std::future::ready::<Result<(), &str>>));
    for result in [Ok(()), Err("down"), Err("still down"), Ok(())] {
        if circuit.snapshot().next_probe_in.is_some() {
            advance_to_half_open(&circuit).await;
        }
        for _ in 0..100 {
            let _ = echo.clone().oneshot(result).await;
        }
    }

    let expected = [
        (
            "WARN",
            "closed",
            "open",
            r#"ConsecutiveFailures failures=3 calls=3 last_failure="error" next_probe_in=5s"#,
        ),
        ("INFO", "open", "half-open", "WaitEnded"),
        (
            "INFO",
            "half-open",
            "open",
            r#"ProbeFailed failures=1 calls=1 last_failure="error" next_probe_in=5s"#,
        ),
        ("INFO", "open", "half-open", "WaitEnded"),
        ("INFO", "half-open", "closed", "Recovered"),
    ];
    let expected = expected.map(|(level, from, to, details)| {
        let prefix = format!(r#"{level} tower_breaker: circuit is {to} circuit="billing""#);
        format!("{prefix} from={from} to={to} reason={details}")
    });
    assert_eq!(log.read_lines(), expected);
}

#[tokio::test(start_paused = true)]
async fn trip_line_gives_digest_and_evidence_without_request_data() {
    let log = LogCapture::new();
    let layer = CircuitBreakerLayer::http()
        .per_key(|request: &Request<()>| request.headers().get("authorization").cloned());
    let backend = service_fn(async |_| {
        Ok::<_, Infallible>(Response::builder().status(503).body(()).unwrap())
    });
    let build_request = || {
        Request::get("/secret")
            .header("authorization", "secret")
            .body(())
            .unwrap()
    };
    let labelled_layer = layer.clone().with_key_labels();
    for layer in [&layer, &labelled_layer] {
        while layer.count_open_members() == 0 {
            layer.layer(backend).oneshot(build_request()).await.unwrap();
        }
    }

    let [line, labelled_line] = log.read_lines().try_into().unwrap();
    let snapshot = layer.circuits().list()[0].snapshot();
    let (key_label, failure_count) = (snapshot.key_label.unwrap(), snapshot.totals.failed);
    for expected in [
        format!("key={key_label:?}"),
        format!(r#"failures={failure_count} calls={failure_count} last_failure="HTTP status 503""#),
        format!("next_probe_in={:?}", snapshot.next_probe_in.unwrap()),
    ] {
        assert!(line.contains(&expected), "{expected} is not in {line}");
    }
    assert!(!line.contains("secret"), "{line}");
    assert!(labelled_line.contains(r#"key="secret""#), "{labelled_line}");
}

#[tokio::test(start_paused = true)]
async fn flapping_circuit_logs_bounded_lines_and_reports_suppressed_count() {
    let log = LogCapture::new();
    let circuit = Circuit::default();
    flap_circuit(&circuit, 1_000);
    let lines = log.read_lines();
    assert_eq!(lines.len(), 20);
    assert!(lines[19].contains("to=closed"));

    advance(secs(60)).await;
    flap_circuit(&circuit, 1_000);
    let lines = log.read_lines();
    assert_eq!(lines.len(), 22);
    assert!(lines[20].starts_with("WARN") && lines[20].ends_with("suppressed=1980"));
}

#[tokio::test(start_paused = true)]
async fn flapping_keyed_layer_logs_bounded_lines() {
    let log = LogCapture::new();
    let layer = CircuitBreakerLayer::new(classify::Errors).per_key(u32::clone);
    for key in 0..1_000 {
        flap_circuit(&layer.circuits().get_or_insert(key).unwrap(), 2);
    }
    assert_eq!(log.read_lines().len(), 100);

    advance(secs(6)).await;
    layer.circuits().get_or_insert(1_000).unwrap().trip();
    assert!(log.read_lines()[100].ends_with("suppressed=3900"));
}

#[tokio::test(start_paused = true)]
async fn recovery_and_next_trip_are_logged_after_many_failed_probes() {
    let log = LogCapture::new();
    let settings = Circuit::builder().consecutive_failures(1).probes(1);
    let circuit = settings.wait(secs(1)).build().unwrap();
    for _ in 0..30 {
        record_outcomes(&circuit, Outcome::Failure, 1);
        advance_to_half_open(&circuit).await;
    }
    record_outcomes(&circuit, Outcome::Success, 1);
    record_outcomes(&circuit, Outcome::Failure, 1);

    let lines = log.read_lines();
    assert_eq!(lines.len(), 13);
    assert!(lines[11].contains("reason=Recovered"));
    assert!(lines[12].starts_with("WARN"));
}

#[tokio::test(start_paused = true)]
async fn untracked_calls_log_one_line_per_minute() {
    let log = LogCapture::new();
    let parent = Circuit::builder()
        .name("tenants")
        .max_keys(1)
        .build()
        .unwrap();
    let layer = CircuitBreakerLayer::new(classify::Errors)
        .with_circuit(parent)
        .per_key(u32::clone);
    layer.circuits().get_or_insert(0).unwrap().force_closed();
    let service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(())));
    for key in 1..=61 {
        service.clone().oneshot(key).await.unwrap();
        advance(secs(1)).await;
    }

    let [first, second] = log.read_lines().try_into().unwrap();
    assert!(first.starts_with("WARN") && first.contains("untracked"));
    assert!(first.ends_with(r#"circuit="tenants" max_keys=1 calls=1"#));
    assert!(second.ends_with("calls=60"));
}
