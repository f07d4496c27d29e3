//! Parses the headers with which a server requests a delay before the next attempt.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::RETRY_AFTER;

/// Returns `None` if `Retry-After` is absent or malformed, and zero for a date in the past.
pub(crate) fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Some(seconds) = parse_unsigned_integer(text) {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

/// The value of `grpc-retry-pushback-ms`, as gRFC A6 defines it.
#[cfg(feature = "tonic")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pushback {
    Delay(Duration),
    /// The value is negative or malformed.
    DoNotRetry,
}

/// Returns `None` if `grpc-retry-pushback-ms` is absent.
#[cfg(feature = "tonic")]
pub(crate) fn parse_grpc_pushback(metadata: &HeaderMap) -> Option<Pushback> {
    let text = metadata.get("grpc-retry-pushback-ms")?.to_str();
    Some(match text.map(str::trim).map(parse_unsigned_integer) {
        Ok(Some(millis)) => Pushback::Delay(Duration::from_millis(millis)),
        _ => Pushback::DoNotRetry,
    })
}

/// Accepts only ASCII digits, with no sign. Saturates at `u64::MAX`.
fn parse_unsigned_integer(text: &str) -> Option<u64> {
    let is_digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_digits.then(|| text.parse().unwrap_or(u64::MAX))
}
