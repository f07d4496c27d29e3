//! Classifies a gRPC call by the code in its head, its trailers or its error.

use std::time::Duration;

use http::{HeaderMap, Response, StatusCode};
use tonic::Code;

use super::grpc_caller_error::{is_request_body_error, is_request_decode_error};
use super::grpc_code::{CodeSource, find_code_source, map_http_status, parse_grpc_status};
use super::grpc_content_type::{ContentType, parse_content_type};
use super::head::classify_default_status;
use super::overrides::Overrides;
use super::retry_after::{Pushback, parse_grpc_pushback, parse_retry_after};
use super::{Classification, ErrorRef};
use crate::outcome::{FailureKind, Outcome};

pub(super) type GrpcOverrides = Overrides<Code>;

impl GrpcOverrides {
    pub(super) fn classify_trailers(&self, trailers: Option<&HeaderMap>) -> Classification {
        match trailers.and_then(parse_grpc_status).zip(trailers) {
            Some((code, trailers)) => self.classify_code(code, trailers, None),
            None => self.classify_code(Code::Unknown, &HeaderMap::new(), None),
        }
    }

    pub(super) fn classify_head<B>(
        &self,
        response: &Response<B>,
        is_plain_http: bool,
    ) -> Option<(Code, Classification)> {
        let (status, headers) = (response.status(), response.headers());
        if let Some(code) = parse_grpc_status(headers) {
            if is_request_body_error(response.extensions()) {
                return Some((code, Classification::new(Outcome::Ignored)));
            }
            return Some((code, self.classify_code(code, headers, None)));
        }
        let code = match (status, parse_content_type(headers)) {
            // The caller fails to decode the body and drops it, which would count as a success.
            (StatusCode::OK, Some(ContentType::Other)) => Code::Internal,
            (StatusCode::OK, None) if is_plain_http => Code::Unknown,
            (StatusCode::OK, _) => return None,
            _ => map_http_status(status),
        };
        let mut classification = if is_plain_http {
            Classification::new(classify_default_status(status))
        } else {
            // A rate limit is the caller's quota, although tonic reports it as `UNAVAILABLE`.
            let is_rate_limited = status == StatusCode::TOO_MANY_REQUESTS;
            self.classify_code(code, headers, is_rate_limited.then_some(Outcome::Ignored))
        };
        classification.retry_after = parse_retry_after(headers).unwrap_or_default();
        classification.failure_kind = FailureKind::HttpStatus(status.as_u16());
        Some((code, classification))
    }

    pub(super) fn classify_error(&self, error: ErrorRef<'_>) -> Classification {
        let no_metadata = HeaderMap::new();
        let (code, metadata, default_outcome) = match find_code_source(error.get()) {
            CodeSource::Status(status) => (status.code(), status.metadata().as_ref(), None),
            // A timeout or a closed connection, although the code says that the caller cancelled.
            CodeSource::Transport(code @ Code::Cancelled) => {
                (code, &no_metadata, Some(Outcome::Failure))
            }
            CodeSource::Transport(code) | CodeSource::Rejection(code) => (code, &no_metadata, None),
        };
        if error.outcome() == Outcome::Ignored {
            return Classification::new(Outcome::Ignored);
        }
        let mut classification = self.classify_code(code, metadata, default_outcome);
        // A timeout or an I/O error is more specific evidence than the code.
        if let Some(failure_kind) = error.find_failure_kind() {
            classification.failure_kind = failure_kind;
        }
        classification
    }

    /// `default_outcome` replaces the default for `code`. The user's overrides precede both.
    fn classify_code(
        &self,
        code: Code,
        metadata: &HeaderMap,
        default_outcome: Option<Outcome>,
    ) -> Classification {
        if code == Code::Internal && is_request_decode_error(metadata) {
            return Classification::new(Outcome::Ignored);
        }
        let outcome = (self.find_outcome(code, metadata).or(default_outcome))
            .or_else(|| Some(self.resolve_default(classify_default_code(code)?)));
        if outcome == Some(Outcome::Success) {
            return Classification::new(Outcome::Success);
        }
        let retry_after = match parse_grpc_pushback(metadata) {
            Some(Pushback::Delay(delay)) => delay,
            Some(Pushback::DoNotRetry) | None => Duration::ZERO,
        };
        Classification {
            outcome,
            retry_after,
            failure_kind: FailureKind::GrpcCode(code.into()),
            opens_circuit: false,
        }
    }
}

/// Returns `None` for `CANCELLED`, which counts as a dropped call.
fn classify_default_code(code: Code) -> Option<Outcome> {
    use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unknown};
    match code {
        Unknown | DeadlineExceeded | Internal | Unavailable | DataLoss => Some(Outcome::Failure),
        Code::ResourceExhausted => Some(Outcome::Ignored),
        Code::Cancelled => None,
        _ => Some(Outcome::Success),
    }
}
