//! What opens a circuit under the default rule, and what does not.

use std::time::Duration;

use tokio::time::advance;
use tower_breaker::{Circuit, Outcome, Reason, State};

use crate::load::{LoadGenerator, ScriptedResult, assert_available, sample_millis};
use crate::support::{fail_until_open, millis, record_outcomes, secs};
use crate::{admit_calls, count_failures_to_open};

#[tokio::test(start_paused = true)]
async fn consecutive_failures_open_circuit_at_any_interval_below_expiry() {
    for interval in [Duration::ZERO, millis(1), secs(1), secs(60), secs(900)] {
        let circuit = Circuit::default();
        assert!(
            count_failures_to_open(&circuit, interval).await > 1,
            "{interval:?}"
        );
        assert_eq!(circuit.snapshot().reason, Reason::FailureDebt);
    }
}

#[tokio::test(start_paused = true)]
async fn healthy_history_does_not_delay_opening() {
    for interval in [Duration::ZERO, millis(10), secs(60)] {
        let used_circuit = Circuit::default();
        record_outcomes(&used_circuit, Outcome::Success, 100_000);
        assert_eq!(
            count_failures_to_open(&used_circuit, interval).await,
            count_failures_to_open(&Circuit::default(), interval).await,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn ignored_calls_neither_open_circuit_nor_delay_opening() {
    let circuit = Circuit::default();
    for _ in 0..fail_until_open(&Circuit::default()) {
        record_outcomes(&circuit, Outcome::Ignored, 100);
        record_outcomes(&circuit, Outcome::Failure, 1);
    }
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn circuit_opens_in_outage_and_closes_after_recovery_at_any_rate() {
    for mut load in LoadGenerator::from_rates(&[1.0 / 60.0, 1.0, 100.0, 5000.0]) {
        let period = load.compute_arrival_time(100).max(secs(1));
        let sample_success = |rng: &mut _| ScriptedResult::Success(sample_millis(rng, 10, 30));
        load.generate_load(period, sample_success);
        load.assert_never_opened();

        load.generate_load(period, |_| ScriptedResult::Failure(millis(5)));
        load.assert_opened();

        load.generate_load(period * 2, sample_success);
        load.assert_closed();
    }
}

#[tokio::test(start_paused = true)]
async fn circuit_stays_closed_when_failures_of_batch_return_first() {
    for failure_ratio in [0.01, 0.2] {
        for mut load in LoadGenerator::from_rates(&[50.0, 1000.0]) {
            for _ in 0..20 {
                load.send_batch(1000, load.compute_arrival_time(1000), |rng| {
                    if rng.f64() < failure_ratio {
                        ScriptedResult::Failure(sample_millis(rng, 1, 5))
                    } else {
                        ScriptedResult::Success(sample_millis(rng, 50, 200))
                    }
                });
            }
            load.assert_never_opened();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn circuit_opens_when_whole_batch_fails() {
    for mut load in LoadGenerator::from_rates(&[1000.0]) {
        let sample_failure = |rng: &mut _| ScriptedResult::Failure(sample_millis(rng, 1, 200));
        load.send_batch(1000, secs(1), sample_failure);
        load.assert_opened();
    }
}

#[tokio::test(start_paused = true)]
async fn quarter_of_calls_failing_refuses_under_one_percent_of_rest() {
    for (rate, duration) in [(400.0, secs(30)), (5000.0, secs(12)), (50_000.0, secs(1))] {
        assert_available(rate, duration, 0.01, |rng| {
            let latency = sample_millis(rng, 1, 3);
            if rng.f64() < 0.25 {
                ScriptedResult::Failure(latency)
            } else {
                ScriptedResult::Success(latency)
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn circuit_stays_closed_when_failures_of_slow_batch_return_first() {
    for early_failure_count in [9, 200] {
        let circuit = Circuit::default();
        let mut batch = admit_calls(&circuit, 1000).into_iter();
        for (failure_count, interval) in [(early_failure_count, millis(20)), (4, secs(11))] {
            for call in batch.by_ref().take(failure_count) {
                advance(interval).await;
                call.record(Outcome::Failure);
            }
        }
        assert_eq!(circuit.state(), State::Closed, "{early_failure_count}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_do_not_mask_outage() {
    for earlier_failure_count in [0, 3] {
        let circuit = Circuit::default();
        record_outcomes(&circuit, Outcome::Failure, earlier_failure_count);
        let _streams = admit_calls(&circuit, 3000);
        for _ in 0..45 {
            advance(secs(1)).await;
            if let Ok(call) = circuit.try_acquire() {
                call.record(Outcome::Failure);
            }
        }
        assert!(circuit.snapshot().totals.opened > 0);
    }
}
