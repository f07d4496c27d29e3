//! Serialized settings deserialize to equal settings.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tower_breaker::{Circuit, DroppedCalls, Settings, Window};

use crate::support::{TotalFailuresRule, secs};

#[track_caller]
fn assert_round_trips(settings: &Settings) {
    let toml = toml::to_string(settings).unwrap();
    let json = serde_json::to_string(settings).unwrap();
    let yaml = serde_norway::to_string(settings).unwrap();
    let loaded: [Settings; 3] = [
        toml::from_str(&toml).unwrap(),
        serde_json::from_str(&json).unwrap(),
        serde_norway::from_str(&yaml).unwrap(),
    ];
    assert_eq!(loaded.each_ref(), [settings; 3], "{json}");
}

#[test]
fn every_setting_round_trips() {
    let fixture: Settings = toml::from_str(include_str!("../fixtures/full.toml")).unwrap();
    for settings in [
        Settings::default(),
        fixture.clone(),
        fixture.backoff_multiplier(1.5).max_keys(usize::MAX),
        Circuit::builder()
            .name("1.10")
            .failure_rate(0.9, Window::Calls(100), 10)
            .add_failure_rate(0.5, Window::Calls(100), 50)
            .consecutive_failures(u32::MAX),
        Circuit::builder()
            .stall_detection(true)
            .min_stall_duration(secs(5))
            .max_ejection_ratio(1.0)
            .dropped_calls(DroppedCalls::Fail)
            .probes(10)
            .probe_failure_rate(0.5),
        Circuit::builder()
            .wait(Duration::ZERO)
            .ramp(Duration::from_nanos(1))
            .max_retry_after(Duration::MAX),
    ] {
        assert_round_trips(&settings);
    }
}

#[test]
fn output_omits_default_values() {
    let settings = Circuit::builder().probe_timeout(secs(10)).probes(3);
    assert_eq!(json!(settings), json!({ "probes": 3 }));
}

#[test]
fn custom_rule_and_invalid_settings_fail_to_serialize() {
    for (settings, expected) in [
        (Circuit::builder().rule(TotalFailuresRule(1)), "`rule`"),
        (Circuit::builder().backoff_multiplier(1.5), "`backoff`"),
    ] {
        let error = serde_json::to_string(&settings).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn durations_round_trip_at_every_magnitude(
        seconds: u64,
        shift in 0..64_u32,
        nanos in 1..1_000_000_000_u32,
    ) {
        let window = Window::Time(Duration::new(seconds >> shift, nanos));
        assert_round_trips(&Circuit::builder().failure_rate(0.5, window, 1));
    }
}
