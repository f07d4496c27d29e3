//! The retry rules of gRPC, from gRFC A6.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tonic::Code;

use super::{AttemptFailure, Cause, Delivery, Protocol};
use crate::classify::retry_after::{Pushback, parse_grpc_pushback};
use crate::classify::{ErrorRef, Grpc};
use crate::outcome::{FailureKind, Outcome};
use crate::time::Timestamp;

static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
static PREVIOUS_ATTEMPTS: HeaderName = HeaderName::from_static("grpc-previous-rpc-attempts");

/// The units of `grpc-timeout`, from the shortest.
const TIMEOUT_UNITS: [(char, Duration); 6] = [
    ('n', Duration::from_nanos(1)),
    ('u', Duration::from_micros(1)),
    ('m', Duration::from_millis(1)),
    ('S', Duration::from_secs(1)),
    ('M', Duration::from_mins(1)),
    ('H', Duration::from_hours(1)),
];
const MAX_TIMEOUT_VALUE: u32 = 99_999_999;

#[diagnostic::do_not_recommend]
impl<B> Protocol<Response<B>> for Grpc {
    const HAS_REDIRECTS: bool = false;

    #[inline]
    fn find_response_failure(&self, response: &Response<B>) -> Option<AttemptFailure> {
        // Response headers commit the call: only a trailers-only response can be retried.
        let (code, classification) = self.classify_head(response)?;
        if let Some(refusal) = response.extensions().get() {
            return Some(AttemptFailure::from_refusal(refusal));
        }
        let status = response.status();
        let is_throttled =
            code == Code::ResourceExhausted || status == StatusCode::TOO_MANY_REQUESTS;
        match classification.outcome? {
            Outcome::Failure => {}
            Outcome::Ignored if is_throttled => {}
            _ => return None,
        }
        if let Some(Pushback::DoNotRetry) = parse_grpc_pushback(response.headers()) {
            return None;
        }
        Some(AttemptFailure {
            cause: Cause::Failure(FailureKind::GrpcCode(code.into())),
            // A handler or a proxy can return any code after the call has had an effect.
            delivery: Delivery::Unknown,
            retry_after: classification.retry_after,
        })
    }

    fn find_error_failure(&self, error: ErrorRef<'_>) -> Option<AttemptFailure> {
        let classification = self.classify_error(error);
        AttemptFailure::from_error(error, classification.outcome == Some(Outcome::Failure))
    }

    #[inline]
    fn compute_deadline(headers: &HeaderMap) -> Option<Timestamp> {
        let text = headers.get(&TIMEOUT)?.to_str().ok()?;
        TIMEOUT_UNITS.into_iter().find_map(|(suffix, unit)| {
            let value: u32 = text.strip_suffix(suffix)?.parse().ok()?;
            Some(Timestamp::now() + unit * value)
        })
    }

    fn update_headers(headers: &mut HeaderMap, sent_count: u32, time_left: Option<Duration>) {
        if sent_count > 0 {
            headers.insert(&PREVIOUS_ATTEMPTS, sent_count.into());
        }
        if let Some(timeout) = time_left.and_then(format_timeout) {
            headers.insert(&TIMEOUT, timeout);
        }
    }
}

fn format_timeout(timeout: Duration) -> Option<HeaderValue> {
    let text = TIMEOUT_UNITS.into_iter().find_map(|(suffix, unit)| {
        let value = timeout.as_nanos() / unit.as_nanos();
        (value <= MAX_TIMEOUT_VALUE.into()).then(|| format!("{value}{suffix}"))
    })?;
    text.try_into().ok()
}
