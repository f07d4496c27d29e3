//! Settings from environment variables, through the `config` and `figment` crates.

use std::process::Command;
use std::{env, thread};

use config::{Config, ConfigError, Environment, File, FileFormat};
use figment::Figment;
use figment::providers::{Env, Serialized};
use tower_breaker::{Circuit, Settings, Window};

use crate::support::{millis, secs};

const PREFIX: &str = "BREAKER_TEST__";
const VARIABLES: [(&str, &str); 15] = [
    ("NAME", "8080"),
    ("DRY_RUN", "1"),
    ("STALL_DETECTION", "0"),
    ("PROBES", "10"),
    ("PROBE_FAILURE_RATE", "0.5"),
    ("PROBE_TIMEOUT", "PT5S"),
    ("FAILURE_RATE__THRESHOLD", "50%"),
    ("FAILURE_RATE__WINDOW", "100"),
    ("FAILURE_RATE__MINIMUM_CALLS", "20"),
    ("BACKOFF__INITIAL", "250ms"),
    ("BACKOFF__MAX", "1m 30s"),
    ("BACKOFF__MULTIPLIER", "1.5"),
    ("BACKOFF__JITTER", ""),
    ("SLOW_CALL_RATE", ""),
    ("WAIT", ""),
];

fn build_expected_settings() -> Settings {
    Circuit::builder()
        .name("8080")
        .dry_run(true)
        .stall_detection(false)
        .probes(10)
        .probe_failure_rate(0.5)
        .probe_timeout(secs(5))
        .failure_rate(0.5, Window::Calls(100), 20)
        .backoff(millis(250), secs(90), 0.0)
        .backoff_multiplier(1.5)
}

fn add_prefix(variables: &[(&str, &str)]) -> impl Iterator<Item = (String, String)> {
    let variables = variables.iter();
    variables.map(|(key, value)| (format!("{PREFIX}{key}"), value.to_string()))
}

/// Loads `variables` over `toml`, with and without `config`'s own parsing of numbers and booleans.
fn load_with_config(toml: &str, variables: &[(&str, &str)]) -> [Result<Settings, ConfigError>; 2] {
    [false, true].map(|parses_values| {
        let environment = Environment::with_prefix(PREFIX.trim_end_matches('_'))
            .separator("__")
            .try_parsing(parses_values)
            .source(Some(add_prefix(variables).collect()));
        Config::builder()
            .add_source(File::from_str(toml, FileFormat::Toml))
            .add_source(environment)
            .build()?
            .try_deserialize()
    })
}

/// figment reads only the process's environment, so this runs the current test again in a child
/// process that has `variables`, where it calls `check_figment`.
fn run_with_variables(variables: &[(&str, &str)], check_figment: fn(Env)) {
    const CHILD_MARKER: &str = "BREAKER_TEST_CHILD";
    if env::var_os(CHILD_MARKER).is_some() {
        return check_figment(Env::prefixed(PREFIX).split("__"));
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(CHILD_MARKER, "1")
        .envs(add_prefix(variables))
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("ok. 1 passed"), "{stdout}");
}

#[test]
fn config_loads_environment_variables() {
    for settings in load_with_config("", &VARIABLES) {
        assert_eq!(settings.unwrap(), build_expected_settings());
    }
}

#[test]
fn config_variables_override_file_values() {
    let toml = "wait = '5s'\nprobes = 2\ndry_run = true\nramp = '1m'";
    let variables = [("WAIT", ""), ("PROBES", "4"), ("DRY_RUN", "0")];
    let expected = Circuit::builder().probes(4).ramp(secs(60));
    for settings in load_with_config(toml, &variables) {
        assert_eq!(settings.unwrap(), expected);
    }
}

#[test]
fn config_error_names_invalid_variable() {
    for settings in load_with_config("", &[("BACKOFF__MAX", "30")]) {
        let message = settings.unwrap_err().to_string();
        assert!(message.contains("backoff.max"), "{message}");
        assert!(message.contains("with a unit"), "{message}");
    }
}

#[test]
fn figment_loads_environment_variables() {
    run_with_variables(&VARIABLES, |environment| {
        let settings: Settings = Figment::from(environment).extract().unwrap();
        assert_eq!(settings, build_expected_settings());
    });
}

#[test]
fn figment_variables_override_serialized_defaults() {
    let variables = [("FAILURE_RATE__THRESHOLD", "0.8"), ("DRY_RUN", "0")];
    run_with_variables(&variables, |environment| {
        let defaults = Figment::from(Serialized::defaults(build_expected_settings()));
        let settings: Settings = defaults.merge(environment).extract().unwrap();
        let expected = build_expected_settings().failure_rate(0.8, Window::Calls(100), 20);
        assert_eq!(settings, expected.dry_run(false));
    });
}

#[test]
fn figment_error_names_invalid_variable() {
    run_with_variables(&[("BACKOFF__MAX", "30")], |environment| {
        let error = Figment::from(environment)
            .extract::<Settings>()
            .unwrap_err();
        let message = error.to_string().to_lowercase();
        assert!(message.contains("backoff.max"), "{message}");
        assert!(message.contains("with a unit"), "{message}");
    });
}
