//! Files that must be rejected, and their error messages.

use serde_json::{Value, json};
use tower_breaker::Settings;

use super::{AppConfig, build_rate_table, load_in_all_formats};

#[track_caller]
fn assert_rejected(value: Value, key: &str, fix: &str) {
    for loaded in load_in_all_formats(&value) {
        let message = loaded.unwrap_err();
        assert!(message.contains(key) && message.contains(fix), "{message}");
    }
}

#[test]
fn ambiguous_value_is_rejected_with_fix() {
    for wait in [
        json!(30),
        json!("30"),
        json!(1.5),
        json!("1m 30"),
        json!("1 30s"),
    ] {
        assert_rejected(json!({ "wait": wait }), "wait", "with a unit");
    }
    assert_rejected(
        build_rate_table(50, 100),
        "failure_rate.threshold",
        "0.5 is 50%",
    );
    assert_rejected(build_rate_table("0,5", 100), "threshold", "such as 0.5");
    assert_rejected(build_rate_table(0.5, 1.5), "window", "number of calls");
    assert_rejected(json!({ "max_keys": "1.000" }), "max_keys", "whole number");
    assert_rejected(json!({ "max_keys": 10.000 }), "max_keys", "whole number");
    assert_rejected(
        json!({ "backoff": ["1s", "2s", 0] }),
        "backoff",
        "a table of",
    );
    assert_rejected(
        json!({ "failure_rate": [[0.5, 100, 20]] }),
        "failure_rate",
        "a table of",
    );
    let conflicting = json!({ "wait": "1s", "backoff": { "initial": "1s", "max": "8s" } });
    assert_rejected(conflicting, "`wait` and `backoff`", "remove one");
}

#[test]
fn invalid_value_is_rejected_with_key_and_fix() {
    for (key, value, fix) in [
        ("probes", json!(0), "at least 1"),
        ("probes", json!(-1), "whole number"),
        ("probes", json!(5_000_000_000_u64), "whole number"),
        ("probes", json!([1]), "whole number"),
        ("ramp", json!("-5s"), "with a unit"),
        ("ramp", json!("P1M"), "with a unit"),
        ("ramp", json!("PT5"), "with a unit"),
        ("ramp", json!("-PT5S"), "with a unit"),
        ("ramp", json!("PT-5S"), "with a unit"),
        ("ramp", json!({ "secs": 5 }), "with a unit"),
        ("name", json!(["billing"]), "a string"),
        ("dry_run", json!(2), "true or false"),
        ("probe_failure_rate", json!(50), "0.5 is 50%"),
        ("max_ejection_ratio", json!(50), "from 0 to 1"),
        ("min_stall_duration", json!(0), "above zero"),
        ("backoff", json!({ "initial": "1s", "max": "" }), "`max`"),
        ("backoff", json!({ "multiplier": 1.5 }), "`initial`"),
        ("ramp", json!("99999999999999999999h"), "with a unit"),
        ("ramp", json!("18446744073709551615s 1000ms"), "with a unit"),
        ("dry_run", json!("maybe"), "true or false"),
        ("dropped_calls", json!("count"), r#""ignore" or "fail""#),
        ("failure_rate", json!(0.5), "a table of `threshold`"),
        ("failure_rate", json!({ "threshold": 0.5 }), "`window`"),
        ("backoff", json!("1s"), "a table of `initial`"),
        (
            "backoff",
            json!({ "initial": "9s", "max": "1s" }),
            "at least",
        ),
    ] {
        assert_rejected(json!({ key: value }), key, fix);
    }
    assert_rejected(
        build_rate_table("NaN", 100),
        "failure_rate.threshold",
        "at most 1",
    );
    assert_rejected(
        build_rate_table(0.5, 4),
        "failure_rate.minimum_calls",
        "at most",
    );
    let percentage = json!({ "backoff": { "multiplier": "50%" } });
    assert_rejected(percentage, "multiplier", "such as 1.5");
    let [valid, invalid] =
        ["10s", "soon"].map(|window| build_rate_table(0.5, window)["failure_rate"].take());
    let list = json!({ "failure_rate": [valid, invalid] });
    assert_rejected(list, "window", "or a duration");
    assert_rejected(json!({ "slow_call_rate": valid }), "slow_call_limit", "set");
}

#[test]
fn unknown_key_is_rejected_with_expected_keys() {
    let misspelled = json!({ "probeTimout": "1s" });
    assert_rejected(misspelled, "probeTimout", "`probe_timeout`");
    assert_rejected(json!({ "backoff": { "cap": "1s" } }), "cap", "`max`");
    let misspelled = json!({ "failure_rate": [{ "minimum": 5 }] });
    assert_rejected(misspelled, "`minimum`", "`minimum_calls`");
}

#[test]
fn error_has_line_number_and_names_key_once() {
    let messages = [
        toml::from_str::<AppConfig>("[breaker]\nprobes = 2\nramp = 30").map_err(|e| e.to_string()),
        serde_json::from_str("{\"breaker\": {\n\"probes\": 2,\n\"ramp\": 30\n}}")
            .map_err(|e| e.to_string()),
        serde_norway::from_str("breaker:\n  probes: 2\n  ramp: 30").map_err(|e| e.to_string()),
    ];
    for message in messages.map(Result::unwrap_err) {
        assert!(message.contains("line 3"), "{message}");
        assert_eq!(message.matches("ramp").count(), 1, "{message}");
    }
}

#[test]
fn duplicate_key_is_rejected() {
    let text = r#"{ "probes": 1, "probes": 2 }"#;
    let json = serde_json::from_str::<Settings>(text).unwrap_err();
    let yaml = serde_norway::from_str::<Settings>(text).unwrap_err();
    for message in [json.to_string(), yaml.to_string()] {
        assert!(message.contains("duplicate field `probes`"), "{message}");
    }
}

#[test]
fn duplicate_key_is_rejected_in_different_spellings() {
    let value = json!({ "dryRun": true, "dry-run": false });
    assert_rejected(value, "`dry_run`", "duplicate");
    let value = json!({ "failure_rate": { "minimum_calls": 5, "minimumCalls": 5 } });
    assert_rejected(value, "`minimum_calls`", "duplicate");
}

#[test]
fn key_disabled_by_prefix_is_not_applied() {
    for key in ["_dry_run", "//dry_run", "#dry_run"] {
        assert_rejected(json!({ key: true }), key, "unknown field");
    }
}

#[test]
fn error_names_key_in_original_spelling() {
    let value = json!({ "failureRate": { "minimum-calls": "many" } });
    assert_rejected(value, "minimum-calls", "whole number");
}

/// The parser has already discarded the trailing zero.
#[test]
fn float_name_is_rejected_with_fix() {
    let toml_error = toml::from_str::<Settings>("name = 1.10").unwrap_err();
    let json_error = serde_json::from_str::<Settings>(r#"{ "name": 1.10 }"#).unwrap_err();
    for message in [toml_error.to_string(), json_error.to_string()] {
        assert!(message.contains("in quotes"), "{message}");
    }
}

#[test]
fn scalar_in_place_of_settings_is_rejected_with_expected_type() {
    let message = serde_json::from_str::<Settings>("5")
        .unwrap_err()
        .to_string();
    assert!(message.contains("expected a table"), "{message}");
}
