//! Durations as text: `1m 30s`, or ISO 8601's `PT1M30S`.

use std::time::Duration;

use jiff::SpanRelativeTo;
use jiff::fmt::temporal::{SpanParser, SpanPrinter};

/// humantime can panic on a sum near `Duration::MAX`, which in years has one digit more.
const MAX_DIGIT_COUNT: usize = 11;

/// `text` must be in lower case.
pub(super) fn parse_duration(text: &str) -> Option<Duration> {
    if text.starts_with('p') {
        parse_iso_8601(text)
    } else {
        parse_with_units(text)
    }
}

/// Returns text that parses to exactly `duration`.
pub(crate) fn format_duration(duration: Duration) -> String {
    let text = humantime::format_duration(duration).to_string();
    match parse_with_units(&text) {
        Some(_) => text,
        None => SpanPrinter::new().unsigned_duration_to_string(&duration),
    }
}

/// Only a span can have days, and only a duration reaches `Duration::MAX`. Neither accepts months
/// or years, whose length varies.
fn parse_iso_8601(text: &str) -> Option<Duration> {
    let parser = SpanParser::new();
    parser.parse_unsigned_duration(text).ok().or_else(|| {
        let span = parser.parse_span(text).ok()?;
        let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        duration.try_into().ok()
    })
}

fn parse_with_units(text: &str) -> Option<Duration> {
    // humantime would parse "1 30s" as 130 s.
    let lacks_unit = |(word, next_word): (&str, &str)| {
        word.ends_with(char::is_numeric) && next_word.starts_with(char::is_numeric)
    };
    let words = text.split_whitespace();
    let may_overflow = text
        .split(|character: char| !character.is_numeric())
        .any(|digits| digits.len() > MAX_DIGIT_COUNT);
    if may_overflow || words.clone().zip(words.skip(1)).any(lacks_unit) {
        return None;
    }
    humantime::parse_duration(text).ok()
}
