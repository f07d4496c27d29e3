//! Retry settings, in code and from files.

use std::time::Duration;

use tower_breaker::retry::{RetryLayer, RetrySettings};

use crate::support::secs;

#[test]
fn invalid_value_names_setting() {
    let defaults = RetrySettings::default;
    for (settings, expected) in [
        (defaults().max_attempts(0), "max_attempts"),
        (
            defaults().backoff(Duration::ZERO, secs(1)),
            "backoff.initial",
        ),
        (defaults().backoff(secs(2), secs(1)), "backoff.max"),
        (defaults().budget(20.0, 1), "budget.ratio"),
        (defaults().budget(f64::NAN, 1), "budget.ratio"),
        (defaults().budget(0.2, 0), "budget.reserve"),
    ] {
        let error = RetryLayer::http().with_settings(settings).unwrap_err();
        assert_eq!(error.setting(), expected);
    }
}

#[cfg(feature = "serde")]
mod files {
    use super::*;
    use crate::support::millis;

    #[test]
    fn file_sets_every_key() {
        let text = r#"
            name = "billing"
            max-attempts = "5"
            backoff = { initial = "100ms", max = "PT2S" }
            budget = { ratio = "10%", reserve = 7 }
            maxRetryAfter = "1m"
            max_body_size = "1 MiB"
            assume_idempotent = "yes"
            assume-no-redirects = true
        "#;
        let expected = RetrySettings::default()
            .name("billing")
            .max_attempts(5)
            .backoff(millis(100), secs(2))
            .budget(0.1, 7)
            .max_retry_after(secs(60))
            .max_body_size(1 << 20)
            .assume_idempotent(true)
            .assume_no_redirects(true);
        assert_eq!(toml::from_str::<RetrySettings>(text).unwrap(), expected);
    }

    #[test]
    fn missing_keys_take_defaults() {
        let settings: RetrySettings = toml::from_str("budget.reserve = 7").unwrap();
        assert_eq!(settings, RetrySettings::default().budget(0.2, 7));
    }

    #[test]
    fn body_size_accepts_units() {
        for (value, expected) in [
            ("0", 0),
            ("'12 B'", 12),
            ("'2kB'", 2000),
            ("' 2Ki '", 2048),
            ("'3 MB'", 3_000_000),
            ("'1GB'", 1_000_000_000),
            ("'1 GiB'", 1 << 30),
        ] {
            let settings: RetrySettings =
                toml::from_str(&format!("max_body_size = {value}")).unwrap();
            assert_eq!(settings, RetrySettings::default().max_body_size(expected));
        }
    }

    #[test]
    fn invalid_file_names_key() {
        for (text, expected) in [
            (
                r#"{"max_attempts": 0}"#,
                "`max_attempts` must be at least 1",
            ),
            (r#"{"retries": 3}"#, "retries"),
            (r#"{"budget": {"ratio": 20}}"#, "0.2 is 20%"),
            (r#"{"max_body_size": "64 chunks"}"#, "max_body_size"),
            (
                r#"{"max_body_size": "99999999999999 GiB"}"#,
                "max_body_size",
            ),
        ] {
            let error = serde_json::from_str::<RetrySettings>(text).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
