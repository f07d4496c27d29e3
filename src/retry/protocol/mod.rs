//! Finds the retryable failures among an attempt's results, with the breaker's classifiers.

mod delivery;
#[cfg(feature = "tonic")]
mod grpc;
mod http;

use std::fmt;
use std::time::Duration;

use ::http::HeaderMap;

pub(super) use self::delivery::Delivery;
use crate::classify::ErrorRef;
use crate::error::CircuitOpen;
use crate::outcome::FailureKind;
use crate::time::Timestamp;

/// A classifier that knows its protocol's retry rules. `None` means that the result is final.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no retry rules for a service that returns `{Res}`",
    note = "`http()` fits `http::Response`, and `reqwest::Response` with the `reqwest` feature",
    note = "`grpc()` fits `http::Response`"
)]
pub trait Protocol<Res>: Clone + Send + Sync + 'static {
    const HAS_REDIRECTS: bool;

    fn find_response_failure(&self, response: &Res) -> Option<AttemptFailure>;

    fn find_error_failure(&self, error: ErrorRef<'_>) -> Option<AttemptFailure>;

    /// The deadline that the request's `headers` set for all its attempts together.
    #[inline]
    fn compute_deadline(_headers: &HeaderMap) -> Option<Timestamp> {
        None
    }

    /// Updates the request's `headers` before each attempt but the first.
    fn update_headers(_headers: &mut HeaderMap, _sent_count: u32, _time_left: Option<Duration>) {}
}

/// A failed attempt after which another might succeed.
#[derive(Clone, Copy, Debug)]
pub struct AttemptFailure {
    pub(super) cause: Cause,
    pub(super) delivery: Delivery,
    /// Zero if the backend requested no delay.
    pub(super) retry_after: Duration,
}

impl AttemptFailure {
    pub(super) const READINESS_ERROR: Self = Self::new(Cause::ReadinessError, Delivery::Unsent);

    const fn new(cause: Cause, delivery: Delivery) -> Self {
        Self {
            cause,
            delivery,
            retry_after: Duration::ZERO,
        }
    }

    fn from_refusal(refusal: &CircuitOpen) -> Self {
        let delivery = match refusal.earlier_attempts() {
            0 => Delivery::Unsent,
            _ => Delivery::Unknown,
        };
        Self::new(Cause::Refusal, delivery)
    }

    fn from_error(error: ErrorRef<'_>, is_failure: bool) -> Option<Self> {
        match error.find() {
            Some(refusal) => Some(Self::from_refusal(refusal)),
            None => is_failure.then(|| {
                Self::new(
                    Cause::Failure(error.find_failure_kind().unwrap_or_default()),
                    Delivery::from_error(error),
                )
            }),
        }
    }

    /// Whether the service was skipped, so that the result says nothing about this request.
    pub(super) fn is_skip(&self) -> bool {
        matches!(self.cause, Cause::Refusal | Cause::ReadinessError)
            && self.delivery == Delivery::Unsent
    }
}

/// Why an attempt failed. It omits error messages, which can contain URLs with secrets.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cause {
    Refusal,
    ReadinessError,
    Failure(FailureKind),
}

impl Cause {
    pub(super) fn as_label(self) -> &'static str {
        match self {
            Self::Refusal => "circuit_open",
            Self::ReadinessError => "readiness_error",
            Self::Failure(FailureKind::HttpStatus(_) | FailureKind::GrpcCode(_)) => "status",
            Self::Failure(_) => "error",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failure(kind) => kind.fmt(f),
            _ => f.write_str(self.as_label()),
        }
    }
}
