//! Counters and gauges, as the Prometheus exporter serves them.

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use metrics_util::MetricKindMask;
use tokio::time::advance;
use tower::Layer;
use tower_breaker::{Circuit, Outcome, Reason};

use crate::fixture::{
    self, Fixture, OPEN_DURATION, build_fixed_settings, build_threshold_settings,
};
use crate::prometheus::{
    build_exported_circuit, export_circuit, fetch_metrics_text, parse_samples, scrape_samples,
    sum_samples,
};
use crate::support::{millis, record_outcomes, secs};

const NEXT_PROBE_METRIC: &str = "next_probe_timestamp_seconds";

fn read_not_closed(name: &str) -> f64 {
    sum_samples(&scrape_samples(name), "not_closed", &[])
}

fn read_unix_time() -> f64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.unwrap().as_secs_f64()
}

#[tokio::test(start_paused = true)]
async fn counters_report_calls_by_outcome_and_transitions_by_state() {
    let constructors = [
        Fixture::new_single,
        Fixture::new_keyed,
        Fixture::new_per_endpoint,
    ];
    for (index, build_fixture) in constructors.into_iter().enumerate() {
        let name = format!("counters {index}");
        let fixture = build_fixture(build_fixed_settings().name(&*name).slow_call_limit(secs(1)));
        export_circuit(&fixture.parent_circuit);
        export_circuit(&fixture.parent_circuit);
        for _ in 0..2 {
            let slow = fixture.circuit.try_acquire().unwrap();
            advance(secs(2)).await;
            slow.record(Outcome::Success);
            record_outcomes(&fixture.circuit, Outcome::Success, 3);
        }
        record_outcomes(&fixture.circuit, Outcome::Ignored, 2);
        drop(fixture.circuit.try_acquire());
        fixture.fail_calls(3);
        for _ in 0..5 {
            fixture.circuit.try_acquire().unwrap_err();
        }
        advance(OPEN_DURATION).await;
        fixture.fail_calls(1);
        fixture.circuit.reset();

        let samples = scrape_samples(&name);
        let key = &*fixture.circuit.snapshot().key_label.unwrap_or_default();
        let read_value =
            |metric, label, value| sum_samples(&samples, metric, &[("key", key), (label, value)]);
        let calls = ["succeeded", "failed", "ignored", "dropped", "refused"]
            .map(|outcome| read_value("calls_total", "outcome", outcome));
        assert_eq!(calls, [8.0, 4.0, 2.0, 1.0, 5.0]);
        let transitions =
            ["open", "half_open", "closed"].map(|to| read_value("transitions_total", "to", to));
        assert_eq!(transitions, [2.0, 1.0, 1.0]);
        assert_eq!(read_value("slow_calls_total", "key", key), 2.0);
    }
}

#[test]
fn every_metric_has_type_and_help() {
    let _circuit = build_exported_circuit(build_fixed_settings().name("described"));
    let text = fetch_metrics_text();
    let metrics: BTreeSet<_> = scrape_samples("described")
        .into_iter()
        .map(|sample| sample.metric)
        .collect();
    assert_eq!(metrics.len(), 5);
    for metric in metrics {
        let is_counter = metric.ends_with("_total");
        let kind = if is_counter { "counter" } else { "gauge" };
        assert!(text.contains(&format!("# TYPE {metric} {kind}\n")));
        assert!(text.contains(&format!("# HELP {metric} ")));
    }
}

#[test]
fn counter_includes_successes_from_all_threads() {
    let circuit = build_exported_circuit(Circuit::builder().name("threads"));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| record_outcomes(&circuit, Outcome::Success, 5_000));
        }
    });
    assert_eq!(
        sum_samples(&scrape_samples("threads"), "calls_total", &[]),
        20_000.0
    );
}

#[tokio::test(start_paused = true)]
async fn gauges_remain_correct_while_circuit_is_idle() {
    let fixture = Fixture::new_keyed(build_fixed_settings().name("idle"));
    export_circuit(&fixture.parent_circuit);
    let key_label = fixture.circuit.snapshot().key_label.unwrap();
    let read_gauges = || {
        let samples = scrape_samples("idle");
        ["not_closed", NEXT_PROBE_METRIC]
            .map(|gauge| sum_samples(&samples, gauge, &[("key", &key_label)]))
    };
    assert_eq!(read_gauges(), [0.0, 0.0]);

    let before = read_unix_time();
    fixture.fail_calls(3);
    let [not_closed, next_probe] = read_gauges();
    assert_eq!(not_closed, 1.0);
    let opened_at = next_probe - OPEN_DURATION.as_secs_f64();
    assert!((before - 0.01..read_unix_time() + 0.01).contains(&opened_at));

    advance(OPEN_DURATION * 10).await;
    assert_eq!(read_gauges(), [1.0, next_probe]);
    fixture.send_call();
    assert_eq!(read_gauges(), [0.0, 0.0]);
}

#[test]
fn gauge_reports_already_open_circuit_until_dropped() {
    let circuit = build_fixed_settings().name("late").build().unwrap();
    circuit.trip();
    export_circuit(&circuit);
    assert_eq!(read_not_closed("late"), 1.0);
    assert!(sum_samples(&scrape_samples("late"), NEXT_PROBE_METRIC, &[]) > 0.0);
    circuit.force_open();
    assert_eq!(read_not_closed("late"), 1.0);
    assert_eq!(
        sum_samples(&scrape_samples("late"), NEXT_PROBE_METRIC, &[]),
        0.0
    );
    drop(circuit);
    assert_eq!(read_not_closed("late"), 0.0);
}

#[test]
fn gauge_excludes_removed_endpoint() {
    let layer = fixture::build_layer(&build_exported_circuit(build_fixed_settings().name("pool")))
        .per_endpoint();
    let [first, second] = [(); 2].map(|()| layer.layer(fixture::build_backend()));
    first.circuit().trip();
    second.circuit().trip();
    assert_eq!(read_not_closed("pool"), 2.0);
    drop(first);
    assert_eq!(read_not_closed("pool"), 1.0);
}

#[tokio::test(start_paused = true)]
async fn gauges_exclude_evicted_key() {
    let (client, circuits) = fixture::build_keyed_client(&build_exported_circuit(
        build_threshold_settings(1).name("evicted").max_keys(1),
    ));
    fixture::send_call(&client, "idle", false);
    assert_eq!(read_not_closed("evicted"), 1.0);
    advance(secs(3600)).await;
    fixture::send_call(&client, "new", true);

    assert!(circuits.get("idle").is_none());
    assert_eq!(read_not_closed("evicted"), 0.0);
    assert_eq!(
        sum_samples(&scrape_samples("evicted"), NEXT_PROBE_METRIC, &[]),
        0.0
    );
}

#[tokio::test(start_paused = true)]
async fn gauge_returns_to_zero_after_commands_to_layer() {
    let fixture = Fixture::new_keyed(build_fixed_settings().name("commands"));
    export_circuit(&fixture.parent_circuit);
    fixture.parent_circuit.force_open();
    assert!(read_not_closed("commands") >= 1.0);
    fixture.parent_circuit.release();
    fixture.send_call();
    assert_eq!(read_not_closed("commands"), 0.0);

    fixture.parent_circuit.trip();
    advance(OPEN_DURATION).await;
    fixture.send_call();
    assert_eq!(read_not_closed("commands"), 0.0);
}

#[test]
fn gauge_sums_circuits_with_same_name() {
    let [first, second] =
        [(); 2].map(|()| build_exported_circuit(build_fixed_settings().name("twin")));
    first.trip();
    second.trip();
    assert_eq!(read_not_closed("twin"), 2.0);
    first.reset();
    assert_eq!(read_not_closed("twin"), 1.0);
}

#[test]
fn shared_gauge_reports_earliest_probe() {
    let [first, second] =
        [(); 2].map(|()| build_exported_circuit(build_fixed_settings().name("earliest")));
    let read_delay = || {
        let next_probe = sum_samples(&scrape_samples("earliest"), NEXT_PROBE_METRIC, &[]);
        ((next_probe - read_unix_time()) / 1000.0).round()
    };
    first.trip_for(secs(1000));
    second.trip_for(secs(5000));
    assert_eq!(read_delay(), 1.0);
    first.reset();
    assert_eq!(read_delay(), 5.0);
}

#[test]
fn gauge_is_current_while_listener_blocks() {
    let circuit = build_exported_circuit(build_fixed_settings().name("slow listener"));
    let (sender, gauge_values) = mpsc::channel();
    // The transitions that this listener causes stay queued until it returns.
    circuit.on_change(move |transition, circuit| {
        if transition.reason == Reason::Tripped {
            for command in [Circuit::reset, Circuit::force_open, Circuit::force_closed] {
                command(circuit);
                sender.send(read_not_closed("slow listener")).unwrap();
            }
        }
    });
    circuit.trip();
    assert_eq!(Vec::from_iter(gauge_values.try_iter()), [0.0, 1.0, 0.0]);
}

#[test]
fn counter_reports_untracked_calls() {
    let parent = build_exported_circuit(build_threshold_settings(1).name("full").max_keys(1));
    let (client, _) = fixture::build_keyed_client(&parent);
    for key in ["open", "a", "b", "a"] {
        fixture::send_call(&client, key, false);
    }
    let samples = scrape_samples("full");
    assert_eq!(sum_samples(&samples, "untracked_calls_total", &[]), 3.0);
}

fn build_expiring_recorder() -> PrometheusRecorder {
    PrometheusBuilder::new()
        .idle_timeout(MetricKindMask::ALL, Some(millis(1)))
        .build_recorder()
}

/// The exporter measures real time, from the first scrape that finds a series unchanged.
fn expire_series(recorder: &PrometheusRecorder) {
    recorder.handle().render();
    thread::sleep(millis(20));
    assert_eq!(recorder.handle().render().trim(), "");
}

#[tokio::test(start_paused = true)]
async fn fast_path_calls_are_counted_after_exporter_idle_timeout() {
    let recorder = build_expiring_recorder();
    let _guard = ::metrics::set_default_local_recorder(&recorder);
    let render_samples = || parse_samples(&recorder.handle().render(), "busy");
    let circuit = Circuit::builder().name("busy").build().unwrap();
    circuit.export_metrics();
    record_outcomes(&circuit, Outcome::Success, 5_000);

    expire_series(&recorder);
    record_outcomes(&circuit, Outcome::Success, 100);
    assert_eq!(sum_samples(&render_samples(), "calls_total", &[]), 100.0);

    circuit.trip();
    circuit.try_acquire().unwrap_err();
    expire_series(&recorder);
    circuit.try_acquire().unwrap_err();
    let samples = render_samples();
    assert_eq!(sum_samples(&samples, "calls_total", &[]), 1.0);
    assert_eq!(sum_samples(&samples, "not_closed", &[]), 1.0);
}

#[test]
fn series_return_after_exporter_idle_timeout() {
    let recorder = build_expiring_recorder();
    let _guard = ::metrics::set_default_local_recorder(&recorder);
    let render_samples = || parse_samples(&recorder.handle().render(), "expiring");
    let circuit = build_fixed_settings().name("expiring").build().unwrap();
    circuit.export_metrics();

    expire_series(&recorder);
    record_outcomes(&circuit, Outcome::Failure, 3);
    let samples = render_samples();
    assert_eq!(sum_samples(&samples, "not_closed", &[]), 1.0);
    assert_eq!(sum_samples(&samples, "calls_total", &[]), 3.0);
    let next_probe = sum_samples(&samples, NEXT_PROBE_METRIC, &[]);

    let refuse_call = |circuit: &Circuit| drop(circuit.try_acquire().unwrap_err());
    for refresh_series in [refuse_call, Circuit::export_metrics] {
        expire_series(&recorder);
        refresh_series(&circuit);
        let samples = render_samples();
        assert_eq!(sum_samples(&samples, "not_closed", &[]), 1.0);
        assert_eq!(sum_samples(&samples, NEXT_PROBE_METRIC, &[]), next_probe);
    }

    expire_series(&recorder);
    circuit.reset();
    assert_eq!(sum_samples(&render_samples(), "not_closed", &[]), 0.0);
}

#[test]
fn gauge_reaches_recorder_installed_after_export() {
    let [opened_before, opened_after] = ["opened before", "opened after"]
        .map(|name| build_fixed_settings().name(name).build().unwrap());
    ::metrics::with_local_recorder(&::metrics::NoopRecorder, || {
        opened_before.export_metrics();
        opened_before.trip();
        opened_after.export_metrics();
    });

    export_circuit(&opened_before);
    assert_eq!(read_not_closed("opened before"), 1.0);
    opened_after.trip();
    assert_eq!(read_not_closed("opened after"), 1.0);
}

#[test]
fn second_export_registers_series_of_closed_circuit_with_late_recorder() {
    let circuit = Circuit::builder().name("never opened").build().unwrap();
    ::metrics::with_local_recorder(&::metrics::NoopRecorder, || circuit.export_metrics());
    export_circuit(&circuit);
    let samples = scrape_samples("never opened");
    let metrics = BTreeSet::from_iter(samples.iter().map(|sample| &sample.metric));
    assert_eq!(metrics.len(), 5, "{metrics:?}");
}

#[test]
fn calls_are_counted_by_current_local_recorder() {
    let recorders = [(); 2].map(|()| PrometheusBuilder::new().build_recorder());
    let circuit = Circuit::builder().name("local").build().unwrap();
    ::metrics::with_local_recorder(&recorders[0], || circuit.export_metrics());
    for recorder in recorders.iter().cycle().take(20) {
        ::metrics::with_local_recorder(recorder, || record_outcomes(&circuit, Outcome::Success, 1));
    }
    for recorder in &recorders {
        let samples = parse_samples(&recorder.handle().render(), "local");
        assert_eq!(sum_samples(&samples, "calls_total", &[]), 10.0);
    }
}
