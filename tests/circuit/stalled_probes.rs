//! Probes that get no response.

use tokio::time::advance;
use tower_breaker::{Circuit, FailureKind, Outcome, Reason, Settings, State};

use crate::support::{
    advance_to_half_open, fail_until_open, millis, record_outcomes, secs, succeed_until_closed,
};
use crate::{ONE_NANOSECOND, admit_calls, build_healthy_circuit};

/// A half-open circuit whose probes stall after 2 s.
async fn build_probing_circuit(settings: Settings) -> Circuit {
    let circuit = build_healthy_circuit(settings);
    fail_until_open(&circuit);
    advance_to_half_open(&circuit).await;
    circuit
}

#[tokio::test(start_paused = true)]
async fn stalled_probe_reopens_circuit_unless_its_response_has_begun() {
    for is_streaming in [false, true] {
        let circuit = build_probing_circuit(Circuit::builder()).await;
        let (sender, transitions) = std::sync::mpsc::channel();
        let mut probe = circuit.try_acquire().unwrap();
        circuit.on_change(move |transition, _| sender.send(transition.clone()).unwrap());
        advance(secs(2) - ONE_NANOSECOND).await;
        if is_streaming {
            probe.mark_delivering();
        }
        assert_eq!(circuit.state(), State::HalfOpen);

        advance(ONE_NANOSECOND).await;
        let expected = if is_streaming {
            State::HalfOpen
        } else {
            State::Open
        };
        assert_eq!(circuit.state(), expected);
        let causes = transitions
            .try_iter()
            .map(|transition| (transition.reason, transition.evidence.unwrap().last_failure));
        let expected = (!is_streaming).then_some((Reason::ProbeFailed, Some(FailureKind::Stalled)));
        assert_eq!(causes.last(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_or_slow_probe_counts_once_when_it_also_fails() {
    for settings in [
        Circuit::builder(),
        Circuit::builder().slow_call_limit(secs(1)),
    ] {
        let circuit = build_probing_circuit(settings.clone()).await;
        record_outcomes(&circuit, Outcome::Success, 1);
        let probe = circuit.try_acquire().unwrap();
        advance(secs(3)).await;
        probe.record(Outcome::Failure);
        // The score is 3 - 1, and the circuit reopens on a failure at 0.
        assert_eq!(fail_until_open(&circuit), 3, "{settings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn success_from_failed_probe_round_counts_only_under_default_rule() {
    for (settings, expected) in [
        (Circuit::builder(), 2),
        (Circuit::builder().consecutive_failures(5), 3),
    ] {
        let circuit = build_probing_circuit(settings.probe_timeout(millis(100))).await;
        let mut late_probes = admit_calls(&circuit, 1);
        advance(millis(100)).await;
        assert_eq!(fail_until_open(&circuit), 1);
        late_probes.remove(0).record(Outcome::Success);
        advance_to_half_open(&circuit).await;
        assert_eq!(succeed_until_closed(&circuit), expected);
    }
}
