//! An outage whose probes never fail makes the default rule stricter for a while.

use tokio::time::advance;
use tower_breaker::{Circuit, Outcome, State};

use crate::support::{advance_to_half_open, record_outcomes, secs, succeed_until_closed};
use crate::{admit_calls, build_healthy_circuit, count_failures_to_open};

#[tokio::test(start_paused = true)]
async fn further_false_alarm_doubles_duration_of_higher_threshold() {
    // The two false alarms are `interval_secs` apart, and the first expires after 300 s.
    for (interval_secs, idle_secs, expected) in [(60, 570, 11), (60, 600, 4), (300, 300, 4)] {
        let circuit = Circuit::default();
        for delay in [interval_secs, idle_secs] {
            count_failures_to_open(&circuit, secs(2)).await;
            advance_to_half_open(&circuit).await;
            succeed_until_closed(&circuit);
            advance(secs(delay)).await;
        }
        let failure_count = count_failures_to_open(&circuit, secs(2)).await;
        assert_eq!(failure_count, expected, "{interval_secs} s, {idle_secs} s");
    }
}

#[tokio::test(start_paused = true)]
async fn stall_threshold_is_higher_after_false_alarm() {
    for (is_false_alarm, call_count, expected) in [
        (false, 20, State::Open),
        (true, 20, State::Closed),
        (true, 50, State::Open),
    ] {
        let circuit = build_healthy_circuit(Circuit::builder());
        let _first_stall = admit_calls(&circuit, 50);
        advance(secs(2)).await;
        advance_to_half_open(&circuit).await;
        if !is_false_alarm {
            record_outcomes(&circuit, Outcome::Failure, 1);
            advance_to_half_open(&circuit).await;
        }
        succeed_until_closed(&circuit);
        advance(secs(3600)).await;

        let _second_stall = admit_calls(&circuit, call_count);
        advance(secs(2)).await;
        assert_eq!(
            circuit.state(),
            expected,
            "is_false_alarm {is_false_alarm}, {call_count} calls"
        );
    }
}
