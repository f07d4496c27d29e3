//! The numbers of the default rule, as `docs/decisions.md` gives them. Retuning changes both.

use std::time::Duration;

use tokio::time::advance;
use tokio_test::assert_pending;
use tower::{Layer, Service, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, State, classify};

use crate::support::{
    advance_to_half_open, fail_until_open, get_probe_delay, millis, record_outcomes, secs,
    succeed_until_closed,
};
use crate::{ONE_NANOSECOND, admit_calls, build_half_open_circuit, count_failures_to_open};

/// Jitter subtracts up to 20%.
#[track_caller]
fn assert_open_duration(circuit: &Circuit, expected_secs: f64) {
    let actual_secs = get_probe_delay(circuit).as_secs_f64();
    assert!(
        (0.79..=1.01).contains(&(actual_secs / expected_secs)),
        "{actual_secs} s"
    );
}

async fn drop_call_after(circuit: &Circuit, delay: Duration) {
    let call = admit_calls(circuit, 1);
    advance(delay).await;
    drop(call);
}

#[tokio::test(start_paused = true)]
async fn failure_threshold_rises_with_call_rate() {
    for (interval, expected) in [(2000, 4), (200, 5), (10, 6), (1, 8), (0, 9)] {
        let failure_count = count_failures_to_open(&Circuit::default(), millis(interval)).await;
        assert_eq!(failure_count, expected, "interval {interval} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn failure_threshold_rises_with_baseline_of_last_200_calls() {
    for (later_success_count, expected) in [(0, 7), (200, 4)] {
        let circuit = Circuit::default();
        for _ in 0..100 {
            record_outcomes(&circuit, Outcome::Failure, 1);
            record_outcomes(&circuit, Outcome::Success, 2);
        }
        record_outcomes(&circuit, Outcome::Success, later_success_count);
        assert_eq!(count_failures_to_open(&circuit, secs(2)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn failure_threshold_is_higher_for_five_minutes_after_false_alarm() {
    for (failed_probe_count, idle_secs, expected) in
        [(0, 0, 11), (0, 270, 11), (0, 300, 4), (1, 0, 4)]
    {
        let circuit = build_half_open_circuit(Circuit::builder()).await;
        for _ in 0..failed_probe_count {
            record_outcomes(&circuit, Outcome::Failure, 1);
            advance_to_half_open(&circuit).await;
        }
        succeed_until_closed(&circuit);
        advance(secs(idle_secs)).await;
        let failure_count = count_failures_to_open(&circuit, secs(2)).await;
        assert_eq!(
            failure_count, expected,
            "{failed_probe_count} failed probes, {idle_secs} s"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn stall_threshold_rises_with_call_rate() {
    for (interval, threshold) in [(2000, 5), (100, 9), (0, 14)] {
        for call_count in [threshold - 1, threshold] {
            let circuit = Circuit::default();
            record_outcomes(&circuit, Outcome::Success, 500);
            let mut permits = Vec::new();
            for _ in 0..call_count {
                advance(millis(interval)).await;
                permits.extend(admit_calls(&circuit, 1));
            }
            advance(secs(2) - ONE_NANOSECOND).await;
            assert_eq!(circuit.state(), State::Closed);
            advance(ONE_NANOSECOND).await;
            let is_open = circuit.state() == State::Open;
            assert_eq!(
                is_open,
                call_count == threshold,
                "{call_count} calls {interval} ms apart"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn first_open_duration_measures_outage_from_first_failure() {
    let circuit = Circuit::default();
    assert_eq!(count_failures_to_open(&circuit, secs(2)).await, 4);
    assert_open_duration(&circuit, 2.0 * 6.0 / 4_f64.sqrt());
}

#[tokio::test(start_paused = true)]
async fn open_duration_depends_on_age_demand_and_probe_latency() {
    // Refusals count alike whether the circuit is open or its probe is in flight.
    for (open_refusal_count, half_open_refusal_count) in [(399, 0), (0, 399), (200, 199)] {
        let circuit = Circuit::default();
        let refuse_calls =
            |call_count| (0..call_count).for_each(|_| assert!(circuit.try_acquire().is_err()));
        circuit.trip();
        refuse_calls(open_refusal_count);
        advance(secs(57)).await;
        let probe = circuit.try_acquire().unwrap();
        refuse_calls(half_open_refusal_count);
        advance(secs(3)).await;
        probe.record(Outcome::Failure);
        assert_open_duration(&circuit, 2.0 * 60.0 / 20.0 - 3.0);
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_callers_count_as_four_calls_per_second() {
    let layer = CircuitBreakerLayer::new(classify::Errors).wait_when_open();
    let mut service = layer.layer(service_fn(async |()| Ok::<_, &str>(())));
    layer.circuit().trip();
    assert_pending!(tokio_test::task::spawn(()).enter(|cx, _| service.poll_ready(cx)));
    advance(secs(25)).await;
    record_outcomes(layer.circuit(), Outcome::Failure, 1);
    assert_open_duration(layer.circuit(), 2.0 * 25.0 / 10.0);
}

#[tokio::test(start_paused = true)]
async fn failed_probe_costs_third_of_success_under_default_rule() {
    for (failure_count, expected) in [(0, 1), (1, 1), (2, 2), (6, 3)] {
        let circuit = build_half_open_circuit(Circuit::builder()).await;
        record_outcomes(&circuit, Outcome::Success, 2);
        record_outcomes(&circuit, Outcome::Failure, failure_count);
        assert_eq!(
            succeed_until_closed(&circuit),
            expected,
            "{failure_count} failures"
        );
    }
    for success_count in 0..=2 {
        let circuit = build_half_open_circuit(Circuit::builder()).await;
        record_outcomes(&circuit, Outcome::Success, success_count);
        assert_eq!(fail_until_open(&circuit), 3 * success_count + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn failed_probe_costs_two_successes_under_explicit_rule() {
    let circuit = build_half_open_circuit(Circuit::builder().consecutive_failures(5)).await;
    record_outcomes(&circuit, Outcome::Success, 2);
    assert_eq!(fail_until_open(&circuit), 2);

    advance_to_half_open(&circuit).await;
    record_outcomes(&circuit, Outcome::Success, 2);
    record_outcomes(&circuit, Outcome::Failure, 1);
    assert_eq!(succeed_until_closed(&circuit), 3);
}

#[tokio::test(start_paused = true)]
async fn outage_evidence_expires_after_one_idle_minute() {
    for (idle_time, expected) in [(secs(60) - ONE_NANOSECOND, 1), (secs(60), 1000)] {
        let circuit = build_half_open_circuit(Circuit::builder()).await;
        advance(idle_time).await;
        assert_eq!(crate::admit_until_refused(&circuit).len(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn drop_counts_after_100_ms_and_twice_typical_latency() {
    for is_stream in [false, true] {
        for (latency, elapsed, expected) in [
            (millis(10), millis(100) - ONE_NANOSECOND, State::Closed),
            (millis(10), millis(100), State::Open),
            (millis(400), millis(800), State::Closed),
            (millis(400), millis(800) + ONE_NANOSECOND, State::Open),
        ] {
            let circuit = Circuit::builder().consecutive_failures(1).build().unwrap();
            drop_call_after(&circuit, Duration::ZERO).await;
            for _ in 0..10 {
                let mut call = circuit.try_acquire().unwrap();
                advance(latency).await;
                // A stream's latency is the time to its first message.
                if is_stream {
                    call.mark_delivering();
                    advance(millis(300)).await;
                }
                call.record(Outcome::Success);
            }
            drop_call_after(&circuit, secs(60)).await;
            assert_eq!(
                circuit.state(),
                State::Closed,
                "the first drop after a success may be a hedged request"
            );
            drop_call_after(&circuit, elapsed).await;
            assert_eq!(circuit.state(), expected, "{elapsed:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn early_drops_count_after_one_hundred_drops_and_one_second() {
    for (drop_count, interval, expected) in [
        (100, secs(5), State::Closed),
        (101, secs(1) - ONE_NANOSECOND, State::Closed),
        (101, secs(1), State::Open),
    ] {
        let circuit = Circuit::builder().consecutive_failures(1).build().unwrap();
        drop(admit_calls(&circuit, drop_count));
        advance(interval).await;
        drop(admit_calls(&circuit, 1));
        assert_eq!(circuit.state(), expected, "{drop_count}, {interval:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn refusals_from_earlier_outage_do_not_shorten_open_duration() {
    let circuit = Circuit::default();
    circuit.trip();
    assert!((0..1000).all(|_| circuit.try_acquire().is_err()));
    circuit.reset();
    count_failures_to_open(&circuit, secs(2)).await;
    assert_open_duration(&circuit, 2.0 * 6.0 / 4_f64.sqrt());
}

#[tokio::test(start_paused = true)]
async fn old_calls_in_flight_do_not_change_failure_threshold() {
    let circuit = Circuit::default();
    let _streams = admit_calls(&circuit, 2);
    assert_eq!(count_failures_to_open(&circuit, secs(11)).await, 4);
}

#[tokio::test(start_paused = true)]
async fn probes_count_as_demand_in_open_duration() {
    let circuit = Circuit::default();
    circuit.trip();
    advance(secs(10)).await;
    record_outcomes(&circuit, Outcome::Ignored, 24);
    record_outcomes(&circuit, Outcome::Failure, 1);
    assert_open_duration(&circuit, 2.0 * 10.0 / 25_f64.sqrt());
}

#[tokio::test(start_paused = true)]
async fn success_within_run_costs_less_at_higher_baseline() {
    // At a baseline of 0.5, a failure adds 0.64 and a success subtracts 2.3, or 3.6 failures.
    let mut failure_counts = Vec::new();
    for success_count in [0, 1] {
        let circuit = Circuit::default();
        for _ in 0..100 {
            record_outcomes(&circuit, Outcome::Failure, 1);
            record_outcomes(&circuit, Outcome::Success, 1);
        }
        for _ in 0..8 {
            advance(secs(2)).await;
            record_outcomes(&circuit, Outcome::Failure, 1);
        }
        record_outcomes(&circuit, Outcome::Success, success_count);
        failure_counts.push(8 + count_failures_to_open(&circuit, secs(2)).await);
    }
    assert_eq!(failure_counts, [11, 15]);
}

#[tokio::test(start_paused = true)]
async fn failures_open_circuit_once_they_are_over_half_of_their_batch() {
    let circuit = Circuit::default();
    let mut batch = admit_calls(&circuit, 40);
    batch
        .drain(..20)
        .for_each(|call| call.record(Outcome::Failure));
    assert_eq!(circuit.state(), State::Closed);
    batch.remove(0).record(Outcome::Failure);
    assert_eq!(circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn failed_probes_do_not_raise_baseline() {
    let circuit = build_half_open_circuit(Circuit::builder()).await;
    for _ in 0..100 {
        record_outcomes(&circuit, Outcome::Failure, 1);
        advance_to_half_open(&circuit).await;
    }
    succeed_until_closed(&circuit);
    assert_eq!(count_failures_to_open(&circuit, secs(2)).await, 4);
}
