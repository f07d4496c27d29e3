//! The text that each type of value accepts.

use std::sync::Arc;
use std::time::Duration;

use super::duration::parse_duration;

pub(crate) trait ParseScalar: Sized {
    /// The accepted syntax, for the error about an invalid value.
    const EXPECTED: &str;
    /// Whether the exact characters matter, so that `1.10` differs from `1.1` and `A` from `a`.
    const IS_VERBATIM: bool = false;

    /// `text` is trimmed and not empty. It is in lower case unless `IS_VERBATIM`.
    fn parse_scalar(text: &str) -> Option<Self>;
}

impl ParseScalar for Arc<str> {
    const EXPECTED: &str = r#"a string in quotes, such as "billing" or "1.10""#;
    const IS_VERBATIM: bool = true;

    fn parse_scalar(text: &str) -> Option<Self> {
        Some(text.into())
    }
}

impl ParseScalar for u32 {
    const EXPECTED: &str = "a whole number from 1 to 4294967295, such as 5";

    fn parse_scalar(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl ParseScalar for usize {
    const EXPECTED: &str = "a whole number with no separators, such as 10000";

    fn parse_scalar(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl ParseScalar for f64 {
    const EXPECTED: &str = r#"a ratio, such as 0.5 or "50%""#;

    fn parse_scalar(text: &str) -> Option<Self> {
        match text.strip_suffix('%') {
            // Dividing by 100 would round twice, and make 33.3% differ from 0.333.
            Some(percent) => format!("{}e-2", percent.trim_end()).parse().ok(),
            None => text.parse().ok(),
        }
    }
}

impl ParseScalar for bool {
    const EXPECTED: &str = "true or false";

    fn parse_scalar(text: &str) -> Option<Self> {
        match text {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }
}

impl ParseScalar for Duration {
    const EXPECTED: &str =
        r#"a duration with a unit (ms, s, m or h), such as "250ms", "1m 30s" or "PT1.5S""#;

    fn parse_scalar(text: &str) -> Option<Self> {
        parse_duration(text)
    }
}
