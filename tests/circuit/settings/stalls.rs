//! `stall_detection` and `min_stall_duration`.

use std::time::Duration;

use tokio::time::advance;
use tower_breaker::{Circuit, Outcome, Reason, Settings};

use crate::support::{millis, record_outcomes, secs};

/// Sends 100 calls per second that succeed for 10 s and then hang, for up to 30 s.
async fn measure_stall_detection_time(settings: Settings) -> Option<Duration> {
    let circuit = settings.build().unwrap();
    for _ in 0..1000 {
        record_outcomes(&circuit, Outcome::Success, 1);
        advance(millis(10)).await;
    }
    let mut pending_permits = Vec::new();
    for call_index in 0..3000 {
        let Ok(permit) = circuit.try_acquire() else {
            assert_eq!(circuit.snapshot().reason, Reason::Stalled);
            return Some(millis(10) * call_index);
        };
        pending_permits.push(permit);
        advance(millis(10)).await;
    }
    None
}

#[tokio::test(start_paused = true)]
async fn stall_detection_defaults_to_enabled_only_under_default_rule() {
    let explicit_rule = Circuit::builder().consecutive_failures(5);
    for (settings, is_enabled) in [
        (Circuit::builder(), true),
        (Circuit::builder().stall_detection(false), false),
        (explicit_rule.clone(), false),
        (explicit_rule.stall_detection(true), true),
    ] {
        let detection_time = measure_stall_detection_time(settings.clone()).await;
        assert_eq!(detection_time.is_some(), is_enabled, "{settings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn stall_is_detected_shortly_after_min_stall_duration() {
    for duration in [millis(500), secs(5)] {
        let settings = Circuit::builder().min_stall_duration(duration);
        let elapsed = measure_stall_detection_time(settings).await.unwrap();
        assert!(
            (duration..duration + secs(1)).contains(&elapsed),
            "{elapsed:?}"
        );
    }
}
