//! How long a circuit stays open.

use std::time::Duration;

use tokio::time::advance;
use tower_breaker::{Circuit, Outcome, Settings, State};

use crate::load::{LoadGenerator, ScriptedResult};
use crate::support::{
    advance_to_half_open, fail_until_open, get_probe_delay, millis, record_outcomes, secs,
    succeed_until_closed,
};
use crate::{ONE_NANOSECOND, build_half_open_circuit};

/// Opens the circuit, if it is not open, and returns the open duration once it has elapsed.
async fn measure_next_open_duration(circuit: &Circuit) -> Duration {
    fail_until_open(circuit);
    let duration = get_probe_delay(circuit);
    advance(duration).await;
    duration
}

fn build_backoff_settings(jitter: f64) -> Settings {
    Circuit::builder().backoff(secs(1), secs(8), jitter)
}

#[tokio::test(start_paused = true)]
async fn idle_circuit_is_half_open_after_open_duration() {
    let circuit = Circuit::default();
    fail_until_open(&circuit);
    advance(secs(3600)).await;
    assert_eq!(circuit.state(), State::HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn fixed_open_duration_is_exact_and_reported_by_refusals() {
    let circuit = Circuit::builder().wait(secs(30)).build().unwrap();
    for _ in 0..3 {
        fail_until_open(&circuit);
        assert_eq!(
            circuit.try_acquire().unwrap_err().retry_after(),
            Some(secs(30))
        );
        advance(secs(30) - ONE_NANOSECOND).await;
        assert_eq!(
            circuit.try_acquire().unwrap_err().retry_after(),
            Some(ONE_NANOSECOND)
        );
        advance(ONE_NANOSECOND).await;
        assert_eq!(circuit.state(), State::HalfOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_up_to_maximum() {
    let circuit = build_backoff_settings(0.0).build().unwrap();
    for expected_secs in [1, 2, 4].into_iter().chain([8; 200]) {
        assert_eq!(
            measure_next_open_duration(&circuit).await,
            secs(expected_secs)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn backoff_resets_only_after_reset_interval() {
    let circuit = build_half_open_circuit(build_backoff_settings(0.0)).await;
    for (healthy_duration, expected_secs) in
        [(secs(1), 2), (secs(10) - ONE_NANOSECOND, 4), (secs(10), 1)]
    {
        succeed_until_closed(&circuit);
        advance(healthy_duration).await;
        assert_eq!(
            measure_next_open_duration(&circuit).await,
            secs(expected_secs)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_subtracts_at_most_configured_ratio() {
    fastrand::seed(1);
    let circuit = build_backoff_settings(0.25).build().unwrap();
    for base_duration in [1, 2, 4].into_iter().chain([8; 200]).map(secs) {
        let duration = measure_next_open_duration(&circuit).await;
        assert!(
            (base_duration * 3 / 4..=base_duration).contains(&duration),
            "{duration:?} of {base_duration:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_probes_of_simultaneously_opened_circuits() {
    fastrand::seed(1);
    for settings in [Circuit::builder(), build_backoff_settings(0.2)] {
        let circuits = [(); 1000].map(|()| settings.clone().build().unwrap());
        for round in 0..10 {
            let mut durations = circuits.each_ref().map(|circuit| {
                fail_until_open(circuit);
                get_probe_delay(circuit)
            });
            durations.sort();
            // No 100 of the durations span less than 1% of the longest.
            let min_spread = durations
                .windows(100)
                .map(|group| group[99] - group[0])
                .min();
            assert!(
                min_spread.unwrap() > durations[999] / 100,
                "round {round}, {settings:?}"
            );
            advance(secs(3600)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn default_open_duration_grows_with_outage_within_bounds() {
    fastrand::seed(1);
    let circuit = Circuit::default();
    let mut durations = Vec::new();
    for _ in 0..200 {
        durations.push(measure_next_open_duration(&circuit).await);
    }
    assert!(
        durations
            .iter()
            .all(|duration| (millis(250)..=secs(10)).contains(duration)),
        "{durations:?}"
    );
    assert!(durations[199] > durations[0] * 4, "{durations:?}");
}

#[tokio::test(start_paused = true)]
async fn open_circuit_admits_at_most_one_percent_under_high_load() {
    for mut load in LoadGenerator::from_rates(&[400.0]) {
        let initial_failure_count = fail_until_open(&load.circuit) as u64;
        load.generate_load(secs(30), |_| ScriptedResult::Failure(millis(5)));
        let totals = load.circuit.snapshot().totals;
        assert!(
            (totals.failed - initial_failure_count) * 100 <= totals.refused,
            "{load}"
        );
    }
}

fn build_fixed_wait_settings() -> Settings {
    Circuit::builder().consecutive_failures(1).wait(secs(5))
}

#[tokio::test(start_paused = true)]
async fn retry_after_sets_minimum_open_duration_up_to_maximum() {
    let build_settings = build_fixed_wait_settings;
    for (settings, retry_after, expected) in [
        (build_settings(), secs(1), secs(5)),
        (build_settings(), secs(30), secs(30)),
        (build_settings(), Duration::MAX, secs(60)),
        (
            build_settings().max_retry_after(secs(20)),
            secs(30),
            secs(20),
        ),
        (
            build_settings().max_retry_after(secs(600)),
            secs(300),
            secs(300),
        ),
        (
            build_settings().max_retry_after(Duration::ZERO),
            secs(30),
            secs(5),
        ),
    ] {
        let circuit = settings.build().unwrap();
        for _trip_then_probe in 0..2 {
            circuit
                .try_acquire()
                .unwrap()
                .record_retry_after(retry_after);
            assert_eq!(get_probe_delay(&circuit), expected);
            advance_to_half_open(&circuit).await;
        }
        assert_eq!(
            measure_next_open_duration(&circuit).await,
            secs(5),
            "`Retry-After` must apply to one open duration only"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_discarded_when_circuit_stays_closed() {
    let circuit = Circuit::builder()
        .consecutive_failures(2)
        .wait(secs(5))
        .build()
        .unwrap();
    circuit.try_acquire().unwrap().record_retry_after(secs(30));
    record_outcomes(&circuit, Outcome::Failure, 1);
    assert_eq!(get_probe_delay(&circuit), secs(5));
}
