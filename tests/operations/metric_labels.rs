//! Which members have series of their own, and how their keys appear there.

use std::collections::BTreeSet;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::time::advance;
use tower::{Layer, ServiceExt};
use tower_breaker::{Circuit, Outcome, Settings};

use crate::fixture::{Client, Request, build_backend, build_layer, build_threshold_settings};
use crate::fixture::{build_keyed_client, send_call};
use crate::prometheus::{Sample, parse_samples, sum_samples};
use crate::support::{record_outcomes, secs};

/// Runs each test against an exporter of its own, so that other tests scrape none of its series.
struct LocalExporter {
    recorder: &'static PrometheusRecorder,
    parent: Circuit,
    _guard: metrics::LocalRecorderGuard<'static>,
}

impl LocalExporter {
    fn new(settings: Settings) -> Self {
        let recorder = Box::leak(Box::new(PrometheusBuilder::new().build_recorder()));
        let _guard = metrics::set_default_local_recorder(recorder);
        let parent = settings.build().unwrap();
        parent.export_metrics();
        Self {
            recorder,
            parent,
            _guard,
        }
    }

    fn build_labelled_client(&self) -> Client {
        let layer = build_layer(&self.parent).per_key(|(key, _): &Request| key.clone());
        layer.with_key_labels().layer(build_backend()).boxed_clone()
    }

    fn render_samples(&self) -> Vec<Sample> {
        parse_samples(
            &self.recorder.handle().render(),
            self.parent.name().unwrap(),
        )
    }

    fn list_member_labels(&self) -> BTreeSet<String> {
        let labels = self
            .render_samples()
            .into_iter()
            .map(|sample| sample.labels["key"].clone());
        labels
            .filter(|label| !["", "(other)"].contains(&&**label))
            .collect()
    }

    fn read_metric(&self, metric: &str, key_label: &str) -> f64 {
        sum_samples(&self.render_samples(), metric, &[("key", key_label)])
    }
}

fn send_successes(client: &Client, key: &str, call_count: usize) {
    for _ in 0..call_count {
        send_call(client, key, true);
    }
}

#[test]
fn metrics_show_digest_for_secret_key() {
    let exporter = LocalExporter::new(build_threshold_settings(1).name("secret"));
    let (client, circuits) = build_keyed_client(&exporter.parent);
    send_call(&client, "sk-live-1234", false);

    assert!(!exporter.recorder.handle().render().contains("sk-live"));
    let key_label = circuits.list()[0].snapshot().key_label.unwrap();
    assert_eq!(exporter.read_metric("not_closed", &key_label), 1.0);
}

#[tokio::test(start_paused = true)]
async fn active_keys_beyond_hundred_share_label_until_holder_is_idle() {
    let exporter = LocalExporter::new(build_threshold_settings(1).name("active"));
    let client = exporter.build_labelled_client();
    for index in 0..150 {
        send_successes(&client, &format!("key {index}"), 2);
    }
    for index in 147..150 {
        send_call(&client, &format!("key {index}"), false);
    }
    assert_eq!(exporter.list_member_labels().len(), 100);
    assert_eq!(exporter.read_metric("calls_total", "(other)"), 103.0);
    assert_eq!(exporter.read_metric("not_closed", "(other)"), 3.0);

    advance(secs(300)).await;
    send_call(&client, "key 149", false);
    assert_eq!(exporter.read_metric("not_closed", "key 149"), 1.0);
    assert_eq!(exporter.read_metric("not_closed", "(other)"), 2.0);
}

#[tokio::test(start_paused = true)]
async fn new_key_takes_label_only_from_idle_closed_holder() {
    let exporter = LocalExporter::new(build_threshold_settings(1).name("holders"));
    let client = exporter.build_labelled_client();
    let call_active_keys = || {
        for index in 0..98 {
            send_successes(&client, &format!("active {index}"), 2);
        }
    };
    call_active_keys();
    send_call(&client, "open", false);
    send_successes(&client, "idle", 2);
    send_successes(&client, "new", 2);

    advance(secs(300)).await;
    call_active_keys();
    for key in ["new", "idle", "open", "active 0"] {
        send_successes(&client, key, 1);
    }
    let call_counts = ["new", "idle", "open", "active 0", "(other)"]
        .map(|key| exporter.read_metric("calls_total", key));
    assert_eq!(call_counts, [1.0, 2.0, 2.0, 5.0, 3.0]);
}

#[tokio::test(start_paused = true)]
async fn live_key_has_own_series_after_single_use_keys() {
    let exporter = LocalExporter::new(build_threshold_settings(1).name("single use").max_keys(500));
    let client = exporter.build_labelled_client();
    send_successes(&client, "early", 2);
    for index in 0..100 {
        send_successes(&client, &format!("/unknown/{index}"), 1);
    }
    send_successes(&client, "middle", 1);
    send_successes(&client, "early", 1);
    assert_eq!(exporter.read_metric("calls_total", "early"), 3.0);
    assert_eq!(exporter.read_metric("calls_total", "middle"), 1.0);

    for index in 100..5_000 {
        send_successes(&client, &format!("/unknown/{index}"), 1);
    }
    send_successes(&client, "late", 5);
    assert_eq!(exporter.read_metric("calls_total", "late"), 4.0);
    assert_eq!(exporter.list_member_labels().len(), 201);
    assert_eq!(
        sum_samples(&exporter.render_samples(), "calls_total", &[]),
        5_009.0
    );
}

#[tokio::test(start_paused = true)]
async fn label_grants_are_rate_limited_when_keys_are_evicted() {
    let exporter = LocalExporter::new(build_threshold_settings(1).name("churn").max_keys(10));
    let client = exporter.build_labelled_client();
    for index in 0..3_000 {
        send_successes(&client, &format!("key {index}"), 2);
    }
    assert_eq!(exporter.list_member_labels().len(), 700);

    advance(secs(60)).await;
    send_successes(&client, "live", 3);
    assert_eq!(exporter.read_metric("calls_total", "live"), 2.0);
}

#[tokio::test(start_paused = true)]
async fn endpoint_has_own_series_after_many_replacements() {
    let exporter = LocalExporter::new(build_threshold_settings(1).name("replaced"));
    let layer = build_layer(&exporter.parent).per_endpoint();
    let create_endpoint = |key: &str| layer.clone().with_endpoint_key(key).layer(build_backend());
    for index in 0..120 {
        let endpoint = create_endpoint(&format!("active {index}"));
        record_outcomes(endpoint.circuit(), Outcome::Success, 3);
    }
    assert_eq!(exporter.read_metric("calls_total", "active 119"), 3.0);

    for index in 0..100_000 {
        create_endpoint(&format!("unused {index}"));
    }
    assert_eq!(exporter.list_member_labels().len(), 200);
    let endpoints = Vec::from_iter((0..100).map(|index| create_endpoint(&format!("live {index}"))));
    exporter.parent.trip();
    let samples = exporter.render_samples();
    for endpoint in &endpoints {
        let labels = [("key", endpoint.circuit().key().unwrap())];
        assert_eq!(sum_samples(&samples, "not_closed", &labels), 1.0);
    }
}

#[test]
fn key_with_special_characters_stays_one_label_value() {
    let exporter = LocalExporter::new(build_threshold_settings(1).name("special"));
    let client = exporter.build_labelled_client();
    let truncated_in_escape = format!("x{}", "\\".repeat(10_000));
    let keys = [
        "a\",circuit=\"forged\"} 1\nforged_metric{circuit=\"special\"} 1",
        "ends in a backslash\\",
        "\\\"",
        "\n",
        "\\n",
        "\r\0\u{1b}[31m",
        "客户 🦀",
        "",
        "(other)",
        &truncated_in_escape,
    ];
    for key in keys {
        send_successes(&client, key, 1);
    }

    let samples = exporter.render_samples();
    for sample in &samples {
        assert!(sample.metric.starts_with("tower_breaker_"), "{sample:?}");
        let key = &sample.labels["key"];
        assert!(key.len() < 1_000 && !key.contains(char::is_control));
    }
    assert!(parse_samples(&exporter.recorder.handle().render(), "forged").is_empty());
    assert_eq!(exporter.read_metric("calls_total", "客户 🦀"), 1.0);
    assert_eq!(exporter.list_member_labels().len(), keys.len());
    let series = BTreeSet::from_iter(
        samples
            .iter()
            .map(|sample| (&sample.metric, &sample.labels)),
    );
    assert_eq!(series.len(), samples.len(), "a series appears twice");
}
