//! Settings in TOML, JSON and YAML.

mod environment;
mod errors;
mod serialization;
mod spellings;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tower_breaker::{Circuit, DroppedCalls, Settings, Window};

use crate::support::{millis, secs};

/// Writes `value` as TOML, JSON and YAML, and parses each.
fn parse_in_all_formats<T: DeserializeOwned>(value: &Value) -> [Result<T, String>; 3] {
    let toml = toml::to_string(value).unwrap();
    let yaml = serde_norway::to_string(value).unwrap();
    [
        toml::from_str(&toml).map_err(|error| error.to_string()),
        serde_json::from_str(&value.to_string()).map_err(|error| error.to_string()),
        serde_norway::from_str(&yaml).map_err(|error| error.to_string()),
    ]
}

#[derive(Debug, Deserialize)]
struct AppConfig {
    breaker: Settings,
}

/// Loads `value` in every format, as a whole file and nested in an application's configuration.
fn load_in_all_formats(value: &Value) -> impl Iterator<Item = Result<Settings, String>> {
    let nested = parse_in_all_formats::<AppConfig>(&json!({ "port": 8080, "breaker": value }));
    let nested = nested.map(|app| app.map(|app| app.breaker));
    parse_in_all_formats(value).into_iter().chain(nested)
}

#[track_caller]
fn assert_loads(value: Value, expected: Settings) {
    for loaded in load_in_all_formats(&value) {
        assert_eq!(loaded.as_ref(), Ok(&expected), "{value}");
    }
}

fn build_rate_table(threshold: impl Into<Value>, window: impl Into<Value>) -> Value {
    let (threshold, window) = (threshold.into(), window.into());
    json!({ "failure_rate": { "threshold": threshold, "window": window, "minimum_calls": 5 } })
}

/// Users have stored files like these, so the fixtures never change. New keys get new fixtures.
#[test]
fn released_fixtures_load_every_value() {
    let expected = Circuit::builder()
        .name("billing")
        .consecutive_failures(7)
        .failure_rate(0.5, Window::Calls(100), 20)
        .failure_rate(0.25, Window::Time(secs(600)), 1000)
        .slow_call_rate(0.8, Window::Time(secs(30)), 10)
        .slow_call_limit(millis(1500))
        .dropped_calls(DroppedCalls::Ignore)
        .backoff(millis(250), secs(120), 0.1)
        .max_retry_after(secs(90))
        .probes(2)
        .successes_to_close(4)
        .probe_timeout(secs(3))
        .ramp(secs(45))
        .max_keys(2500)
        .dry_run(true);
    let loaded: [Settings; 3] = [
        toml::from_str(include_str!("fixtures/full.toml")).unwrap(),
        serde_json::from_str(include_str!("fixtures/full.json")).unwrap(),
        serde_norway::from_str(include_str!("fixtures/full.yaml")).unwrap(),
    ];
    for settings in loaded {
        assert_eq!(settings, expected);
    }
}

#[test]
fn omitted_keys_take_defaults() {
    assert_loads(json!({}), Circuit::builder());
    assert_loads(
        json!({ "name": "", "failure_rate": [] }),
        Circuit::builder(),
    );
    assert_loads(json!({ "wait": "5s" }), Circuit::builder().wait(secs(5)));
    let backoff = json!({ "backoff": { "initial": "1s", "max": "8s" } });
    assert_loads(backoff, Circuit::builder().backoff(secs(1), secs(8), 0.0));
}

#[test]
fn empty_files_and_nulls_take_defaults() {
    let nulls = r#"{ "name": null, "wait": null, "backoff": null, "failure_rate": null }"#;
    for json in ["null", nulls] {
        assert_eq!(serde_json::from_str(json).ok(), Some(Settings::default()));
    }
    for yaml in ["", "# nothing yet\n", "---\n", "wait:\nprobes: ~\n", nulls] {
        assert_eq!(serde_norway::from_str(yaml).ok(), Some(Settings::default()));
    }
    let app: AppConfig = serde_norway::from_str("breaker:\n").unwrap();
    assert_eq!(app.breaker, Settings::default());
}

#[test]
fn settings_load_when_flattened() {
    #[derive(Deserialize)]
    struct Upstream {
        port: u16,
        #[serde(flatten)]
        breaker: Settings,
    }
    for upstream in parse_in_all_formats::<Upstream>(&json!({ "port": 80, "probes": 2 })) {
        let Upstream { port, breaker } = upstream.unwrap();
        assert_eq!((port, breaker), (80, Circuit::builder().probes(2)));
    }
    for upstream in parse_in_all_formats::<Upstream>(&json!({ "port": 80, "probez": 2 })) {
        assert!(upstream.err().unwrap().contains("probez"));
    }
}

#[test]
fn recovery_and_stall_keys_load() {
    let value = json!({
        "stall_detection": false,
        "min_stall_duration": "5s",
        "max_ejection_ratio": "25%",
        "probes": 10,
        "probe_failure_rate": "50%",
        "backoff": { "initial": "1s", "max": "1m", "multiplier": 1.5 },
    });
    let expected = Circuit::builder()
        .stall_detection(false)
        .min_stall_duration(secs(5))
        .max_ejection_ratio(0.25)
        .probes(10)
        .probe_failure_rate(0.5)
        .backoff(secs(1), secs(60), 0.0)
        .backoff_multiplier(1.5);
    assert_loads(value, expected);
}

#[test]
fn list_keeps_two_rates_on_one_window() {
    let rates = json!([
        { "threshold": 0.9, "window": 100, "minimum_calls": 10 },
        { "threshold": 0.5, "window": 100, "minimum_calls": 50 },
    ]);
    let window = Window::Calls(100);
    let expected = Circuit::builder()
        .add_failure_rate(0.9, window, 10)
        .add_failure_rate(0.5, window, 50)
        .add_slow_call_rate(0.9, window, 10)
        .add_slow_call_rate(0.5, window, 50)
        .slow_call_limit(secs(1));
    let value = json!({ "failure_rate": rates, "slow_call_rate": rates, "slow_call_limit": "1s" });
    assert_loads(value, expected);
}

#[test]
fn blank_values_take_defaults() {
    for blank in ["", "  "] {
        let value = json!({
            "name": blank, "probes": blank, "wait": blank, "dry_run": blank, "dropped_calls": blank,
            "max_ejection_ratio": blank, "failure_rate": blank, "backoff": blank,
            "slow_call_rate": { "threshold": blank, "window": blank, "minimum_calls": blank },
        });
        assert_loads(value, Settings::default());
        let backoff = json!({ "initial": "1s", "max": "8s", "jitter": blank, "multiplier": blank });
        let expected = Circuit::builder().backoff(secs(1), secs(8), 0.0);
        assert_loads(json!({ "wait": blank, "backoff": backoff }), expected);
    }
}
