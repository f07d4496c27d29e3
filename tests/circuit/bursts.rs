//! Bursts: the short periods in which a half-open circuit admits more calls than it has probe slots.

use tokio::time::{Instant, advance};
use tower_breaker::{Circuit, Outcome, Permit};

use crate::support::{millis, secs};
use crate::{admit_calls, admit_until_refused, build_half_open_circuit, build_healthy_circuit};

/// A half-open circuit whose probe was in flight during a refusal, and was ended by `end_probe`.
async fn build_circuit_after_refusal(end_probe: fn(Permit)) -> Circuit {
    let circuit = build_half_open_circuit(Circuit::builder()).await;
    let probe = circuit.try_acquire().unwrap();
    assert!(circuit.try_acquire().is_err());
    end_probe(probe);
    circuit
}

#[tokio::test(start_paused = true)]
async fn ignored_probe_starts_no_burst() {
    let circuit = build_circuit_after_refusal(|probe| probe.record(Outcome::Ignored)).await;
    assert_eq!(admit_until_refused(&circuit).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn burst_admits_bounded_number_of_calls_that_hold_no_probe_slot() {
    let circuit = build_circuit_after_refusal(drop).await;
    let mut calls = admit_until_refused(&circuit);
    assert!((2..100).contains(&calls.len()), "{} calls", calls.len());

    calls.remove(0).record(Outcome::Ignored);
    assert_eq!(admit_until_refused(&circuit).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn burst_lasts_five_milliseconds_from_first_call() {
    for (delay, is_admitted) in [(millis(5), true), (millis(100), false)] {
        let circuit = build_circuit_after_refusal(drop).await;
        let _first_call = admit_calls(&circuit, 1);
        advance(delay).await;
        assert_eq!(circuit.try_acquire().is_ok(), is_admitted, "{delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn burst_interval_is_fifteen_seconds_or_two_minutes_while_probes_stall() {
    for (is_hang, interval) in [(false, secs(15)), (true, secs(120))] {
        fastrand::seed(1);
        let circuit = build_healthy_circuit(Circuit::builder());
        let mut calls = admit_calls(&circuit, 50);
        advance(secs(2)).await;
        let opened_at = Instant::now();
        let is_burst = |calls: &[Permit]| calls.len() > 1;
        loop {
            let probes = admit_until_refused(&circuit);
            if is_burst(&probes) || opened_at.elapsed() > interval * 2 {
                break;
            }
            advance(millis(100)).await;
            if is_hang {
                calls.extend(probes);
            } else {
                probes
                    .into_iter()
                    .for_each(|probe| probe.record(Outcome::Failure));
            }
        }
        // The burst is in the first round after `interval`, and rounds are up to 10 s apart.
        let elapsed = opened_at.elapsed();
        assert!(
            (interval..=interval + secs(10)).contains(&elapsed),
            "{elapsed:?}"
        );
    }
}
