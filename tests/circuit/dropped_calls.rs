//! Dropped calls: one set of defaults distinguishes a hung backend from callers that cancel early.

use fastrand::Rng;
use tokio::time::advance;
use tower::Layer;
use tower_breaker::{Circuit, CircuitBreakerLayer, DroppedCalls, Outcome, State};

use crate::admit_calls;
use crate::load::{LoadGenerator, ScriptedResult, sample_millis};
use crate::mock_http::{HANG, ResponseScript, build_backend, send_requests};
use crate::support::{millis, secs};

fn sample_fast_success(rng: &mut Rng) -> ScriptedResult {
    ScriptedResult::Success(sample_millis(rng, 40, 60))
}

#[tokio::test(start_paused = true)]
async fn circuit_opens_when_outer_timeout_drops_every_call() {
    for timeout in [millis(20), secs(1), secs(30)] {
        for success_count in [0, 200] {
            for mut load in LoadGenerator::from_rates(&[0.1, 10.0, 500.0]) {
                let healthy_duration = load.compute_arrival_time(success_count);
                load.generate_load(healthy_duration, |_| ScriptedResult::Success(millis(5)));

                let outage_duration = timeout + secs(2) + load.compute_arrival_time(200);
                load.generate_load(outage_duration, |_| ScriptedResult::Dropped(timeout));
                load.assert_opened();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn circuit_opens_when_most_calls_hang_until_dropped() {
    for timeout in [millis(200), secs(1), secs(30)] {
        for mut load in LoadGenerator::from_rates(&[0.1, 10.0, 500.0]) {
            let outage_duration = timeout + secs(2) + load.compute_arrival_time(100);
            load.generate_load(outage_duration, |rng| {
                if rng.f64() < 0.95 {
                    ScriptedResult::Dropped(timeout)
                } else {
                    ScriptedResult::Success(sample_millis(rng, 2, 10))
                }
            });
            load.assert_opened();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn circuit_stays_closed_when_callers_drop_calls_early() {
    for mut load in LoadGenerator::from_rates(&[0.5, 5.0, 50.0, 500.0]) {
        load.generate_load(secs(180), |rng| {
            if rng.f64() < 0.9 {
                ScriptedResult::Dropped(sample_millis(rng, 1, 30))
            } else {
                sample_fast_success(rng)
            }
        });
        load.assert_never_opened();
    }
}

#[tokio::test(start_paused = true)]
async fn circuit_stays_closed_when_batches_are_cancelled_before_normal_latency() {
    for (latency, timeout) in [(millis(50), millis(30)), (secs(2), millis(500))] {
        // The rate sets the time between cancellations.
        for mut load in LoadGenerator::from_rates(&[0.05, 1.0, 100.0]) {
            let interval = load.compute_arrival_time(1);
            for _ in 0..10 {
                for _ in 0..3 {
                    load.send_batch(1, latency + interval, |_| ScriptedResult::Success(latency));
                }
                load.send_batch(500, timeout + interval, |_| {
                    ScriptedResult::Dropped(timeout)
                });
            }
            load.assert_never_opened();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn circuit_stays_closed_when_hedging_drops_third_of_calls() {
    for (latency, hedge_delay) in [(millis(5), millis(10)), (millis(50), millis(300))] {
        for concurrency in [1, 50] {
            let circuit = Circuit::default();
            for _ in 0..200 {
                let cancelled_calls = admit_calls(&circuit, concurrency);
                advance(hedge_delay).await;
                let hedged_calls = admit_calls(&circuit, concurrency);
                let unhedged = admit_calls(&circuit, concurrency);
                advance(latency).await;
                for (hedged, cancelled) in hedged_calls.into_iter().zip(cancelled_calls) {
                    hedged.record(Outcome::Success);
                    drop(cancelled);
                }
                unhedged
                    .into_iter()
                    .for_each(|call| call.record(Outcome::Success));
            }
            assert_eq!(circuit.snapshot().totals.opened, 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn circuit_admits_every_call_after_hung_backend_recovers() {
    for timeout in [millis(20), secs(1)] {
        for mut load in LoadGenerator::from_rates(&[10.0, 200.0]) {
            load.generate_load(secs(30), |_| ScriptedResult::Dropped(timeout));
            load.assert_opened();

            load.generate_load(secs(30), |_| ScriptedResult::Success(millis(5)));
            let counts = load.generate_load(secs(5), |_| ScriptedResult::Success(millis(5)));
            assert_eq!(counts.refused_count, 0, "{load}");
        }
    }
}

fn build_single_failure_circuit(policy: DroppedCalls) -> Circuit {
    let settings = Circuit::builder().consecutive_failures(1);
    settings.dropped_calls(policy).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn ignore_policy_counts_no_drop() {
    let circuit = build_single_failure_circuit(DroppedCalls::Ignore);
    for _ in 0..500 {
        let _hung = admit_calls(&circuit, 1);
        advance(secs(30)).await;
    }
    let totals = circuit.snapshot().totals;
    assert_eq!((totals.dropped, totals.opened), (500, 0));
}

#[tokio::test(start_paused = true)]
async fn fail_policy_counts_immediate_drop() {
    let circuit = build_single_failure_circuit(DroppedCalls::Fail);
    drop(admit_calls(&circuit, 1));
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn dropped_stream_is_never_failure_after_mark_delivering() {
    for policy in [DroppedCalls::Judge, DroppedCalls::Fail] {
        let circuit = build_single_failure_circuit(policy);
        for stream_index in 0..500 {
            let mut permit = circuit.try_acquire().unwrap();
            permit.mark_delivering();
            advance(secs(30)).await;
            drop(permit);
            assert_eq!(
                circuit.state(),
                State::Closed,
                "{policy:?}, stream {stream_index}"
            );
        }
    }
}

#[test]
fn permit_dropped_by_panic_counts_as_failure() {
    let circuit = build_single_failure_circuit(DroppedCalls::Ignore);
    let permit = circuit.try_acquire().unwrap();
    let call = std::thread::spawn(move || {
        let _permit = permit;
        panic!("panic while holding a permit");
    });
    assert!(call.join().is_err());
    assert_eq!(circuit.snapshot().totals.opened, 1);
}

#[tokio::test(start_paused = true)]
async fn gradually_cancelled_batch_counts_as_timed_out_only_if_overdue() {
    for (normal_latency, expected) in [(Some(millis(50)), 1), (Some(secs(2)), 0), (None, 0)] {
        let circuit = Circuit::default();
        if let Some(latency) = normal_latency {
            let permit = circuit.try_acquire().unwrap();
            advance(latency).await;
            permit.record(Outcome::Success);
        }
        let batch = admit_calls(&circuit, 500);
        advance(millis(500)).await;
        for permit in batch {
            advance(millis(1)).await;
            drop(permit);
        }
        assert_eq!(
            circuit.snapshot().totals.opened,
            expected,
            "{normal_latency:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn new_circuit_stays_closed_when_first_batch_is_cancelled() {
    for settings in [
        Circuit::builder(),
        Circuit::builder().consecutive_failures(5),
    ] {
        let circuit = settings.build().unwrap();
        let batch: Vec<_> = (0..50).map(|_| circuit.try_acquire().unwrap()).collect();
        advance(millis(500)).await;
        drop(batch);
        assert_eq!(circuit.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn overdue_drops_open_client_circuit_but_not_server_circuit() {
    let client_layer = CircuitBreakerLayer::http();
    let server_layer = CircuitBreakerLayer::http().respond_when_open();
    let client = client_layer.layer(build_backend());
    let server = server_layer.layer(build_backend());
    let cancelled = ResponseScript {
        header_latency: HANG,
        timeout: millis(500),
        ..ResponseScript::SUCCESS
    };
    for script in [ResponseScript::SUCCESS, cancelled] {
        send_requests(&client, script, 50, secs(1)).await;
        send_requests(&server, script, 50, secs(1)).await;
    }
    assert!(client_layer.circuit().snapshot().totals.opened > 0);
    let totals = server_layer.circuit().snapshot().totals;
    assert_eq!((totals.dropped, totals.opened), (50, 0));
}
