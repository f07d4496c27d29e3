//! Alternative spellings of keys and values, which load as the canonical ones do.

use serde_json::json;
use tower_breaker::{Circuit, DroppedCalls, Settings, Window};

use super::{assert_loads, build_rate_table};
use crate::support::{millis, secs};

#[test]
fn values_load_in_alternative_spellings() {
    for wait in [
        "90s",
        "1m 30s",
        "1m30s",
        "1.5m",
        " 90 s ",
        "1M 30S",
        "90 Seconds",
    ] {
        assert_loads(json!({ "wait": wait }), Circuit::builder().wait(secs(90)));
    }
    for probes in [json!(3), json!("3"), json!(" 3 ")] {
        assert_loads(json!({ "probes": probes }), Circuit::builder().probes(3));
    }
    for ratio in [
        json!(0.333),
        json!("0.333"),
        json!("33.3%"),
        json!("33.3 %"),
    ] {
        let expected = Circuit::builder().failure_rate(0.333, Window::Calls(100), 5);
        assert_loads(build_rate_table(ratio, "100"), expected);
    }
    for (text, expected) in [
        ("True", true),
        ("yes", true),
        ("OFF", false),
        ("1", true),
        ("0", false),
    ] {
        assert_loads(
            json!({ "dry_run": text }),
            Circuit::builder().dry_run(expected),
        );
    }
    for (text, policy) in [
        ("Judge", DroppedCalls::Judge),
        ("FAIL ", DroppedCalls::Fail),
    ] {
        let expected = Circuit::builder().dropped_calls(policy);
        assert_loads(json!({ "dropped_calls": text }), expected);
    }
    assert_loads(json!({ "ramp": 0 }), Circuit::builder().ramp(secs(0)));
    assert_loads(
        json!({ "name": " billing " }),
        Circuit::builder().name("billing"),
    );
}

#[test]
fn flags_load_from_integers() {
    for (number, expected) in [(1, true), (0, false)] {
        let settings = Circuit::builder().stall_detection(expected);
        assert_loads(json!({ "stall_detection": number }), settings);
    }
}

#[test]
fn durations_load_from_iso_8601() {
    for (text, expected) in [
        ("PT5S", secs(5)),
        ("pt1m30s", secs(90)),
        ("PT0.25S", millis(250)),
        ("PT0S", secs(0)),
        ("P1DT1H", secs(25 * 3600)),
    ] {
        assert_loads(json!({ "ramp": text }), Circuit::builder().ramp(expected));
    }
    let expected = Circuit::builder().failure_rate(0.5, Window::Time(secs(60)), 5);
    assert_loads(build_rate_table(0.5, "PT1M"), expected);
}

#[test]
fn keys_load_in_any_case_convention() {
    let expected = Circuit::builder().failure_rate(0.5, Window::Calls(10), 5);
    for (table_key, nested_key) in [
        ("failureRate", "minimumCalls"),
        ("failure-rate", "minimum-calls"),
        ("FailureRate", "MinimumCalls"),
        ("FAILURE_RATE", "MINIMUM_CALLS"),
    ] {
        let rate = json!({ "threshold": 0.5, "window": 10, nested_key: 5 });
        assert_loads(json!({ table_key: [rate] }), expected.clone());
        assert_loads(json!({ table_key: rate }), expected.clone());
    }
}

#[test]
fn name_loads_from_integer_and_keeps_case() {
    for (name, expected) in [(json!(8080), "8080"), (json!("EU-West"), "EU-West")] {
        assert_loads(json!({ "name": name }), Circuit::builder().name(expected));
    }
}

#[test]
fn unquoted_yaml_name_keeps_exact_characters() {
    for name in ["1.10", "007", "0x1F", "1e3", "+5", "True"] {
        let settings: Settings = serde_norway::from_str(&format!("name: {name}")).unwrap();
        assert_eq!(settings, Circuit::builder().name(name));
    }
}

/// Enabling `arbitrary_precision` would affect every test, so this builds the map that it produces.
#[test]
fn floats_load_from_arbitrary_precision_tokens() {
    let build_token = |digits| json!({ "$serde_json::private::Number": digits });
    let expected = Circuit::builder().failure_rate(0.25, Window::Calls(10), 5);
    for digits in ["0.25", "2.50e-1"] {
        assert_loads(build_rate_table(build_token(digits), 10), expected.clone());
    }
    let count = json!({ "probes": build_token("10.000") });
    let error = serde_json::from_value::<Settings>(count).unwrap_err();
    assert!(error.to_string().contains("whole number"), "{error}");
}
