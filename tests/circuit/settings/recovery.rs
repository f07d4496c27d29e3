//! `backoff_multiplier`, `probe_failure_rate` and the exact limit of `probes`.

use tokio::time::advance;
use tower_breaker::{Circuit, Outcome, Settings, State};

use super::{build_backoff, build_probe_rate};
use crate::support::{
    advance_to_half_open, fail_until_open, get_probe_delay, record_outcomes, secs,
};

async fn trip_to_half_open(settings: Settings) -> Circuit {
    let circuit = settings.build().unwrap();
    circuit.trip();
    advance_to_half_open(&circuit).await;
    circuit
}

#[tokio::test(start_paused = true)]
async fn backoff_grows_by_multiplier_in_any_builder_order() {
    let multiplier_first = Circuit::builder().backoff_multiplier(1.5);
    for settings in [
        build_backoff(1.5),
        multiplier_first.backoff(secs(8), secs(30), 0.0),
    ] {
        let circuit = settings.probes(1).build().unwrap();
        for expected_secs in [8, 12, 18, 27, 30, 30] {
            fail_until_open(&circuit);
            assert_eq!(get_probe_delay(&circuit), secs(expected_secs));
            advance_to_half_open(&circuit).await;
        }
    }
}

/// Runs every sequence of 10 results, so the probability is exact.
#[tokio::test(start_paused = true)]
async fn probe_failure_rate_closes_with_binomial_probability() {
    let mut close_probability = 0.0;
    for failure_bits in 0..1_u32 << 10 {
        let circuit = trip_to_half_open(build_probe_rate(0.5)).await;
        let permits: Vec<_> = (0..10).map(|_| circuit.try_acquire().unwrap()).collect();
        for (index, permit) in permits.into_iter().enumerate() {
            permit.record(match failure_bits >> index & 1 {
                1 => Outcome::Failure,
                _ => Outcome::Success,
            });
        }
        let failure_count = failure_bits.count_ones() as i32;
        let is_closed = circuit.state() == State::Closed;
        assert_eq!(is_closed, failure_count < 5, "{failure_bits:010b}");
        if is_closed {
            close_probability += 0.1_f64.powi(failure_count) * 0.9_f64.powi(10 - failure_count);
        }
    }
    assert_eq!(format!("{close_probability:.4}"), "0.9984");
}

#[tokio::test(start_paused = true)]
async fn probe_failure_rate_admits_exactly_probe_count_calls() {
    let circuit = trip_to_half_open(Circuit::builder().probe_failure_rate(0.5).probes(10)).await;
    record_outcomes(&circuit, Outcome::Failure, 4);
    record_outcomes(&circuit, Outcome::Success, 5);
    let last_probe = circuit.try_acquire().unwrap();
    assert!(circuit.try_acquire().is_err());
    last_probe.record(Outcome::Success);
    assert_eq!(circuit.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn concurrent_job_recovers_only_with_enough_probes() {
    for (probe_count, expected_state) in [(2, State::HalfOpen), (3, State::Closed)] {
        let circuit = trip_to_half_open(Circuit::builder().probes(probe_count)).await;
        for _ in 0..20 {
            let permits: Result<Vec<_>, _> = (0..3).map(|_| circuit.try_acquire()).collect();
            for permit in permits.into_iter().flatten() {
                permit.record(Outcome::Success);
            }
            advance(secs(5)).await;
        }
        assert_eq!(circuit.state(), expected_state);
    }
}
