//! How a call ends.

use std::time::Duration;
use std::{fmt, io};

/// What a call's result says about the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The backend handled the request, even if it rejected it.
    Success,
    /// The backend, or the path to it, is at fault.
    Failure,
    /// The result says nothing either way.
    Ignored,
}

/// The way in which a call failed. It holds no data from the request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// An error of no more specific kind.
    #[default]
    Error,
    /// A response with this HTTP status.
    HttpStatus(u16),
    /// A call that ended with this gRPC code.
    GrpcCode(i32),
    /// An I/O error.
    Io(io::ErrorKind),
    /// A timeout error.
    Timeout,
    /// A panic.
    Panic,
    /// A [dropped call](crate::DroppedCalls) that counts as a failure.
    Dropped,
    /// A call that exceeded the [slow-call limit](crate::Settings::slow_call_limit).
    Slow,
    /// A call that [stalled](crate::Settings::stall_detection).
    Stalled,
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error => f.write_str("error"),
            Self::HttpStatus(status) => write!(f, "HTTP status {status}"),
            Self::GrpcCode(code) => write!(f, "gRPC code {code}"),
            Self::Io(kind) => write!(f, "I/O error: {kind}"),
            Self::Timeout => f.write_str("timeout"),
            Self::Panic => f.write_str("panic"),
            Self::Dropped => f.write_str("dropped call"),
            Self::Slow => f.write_str("slow call"),
            Self::Stalled => f.write_str("no response"),
        }
    }
}

/// The details of a failed call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    /// The minimum open duration that the backend requested, or zero.
    pub(crate) retry_after: Duration,
    /// Opens the circuit for `retry_after`, whatever its rules say.
    pub(crate) opens_circuit: bool,
}

impl From<FailureKind> for Failure {
    #[inline]
    fn from(kind: FailureKind) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }
}

/// Every way in which an admitted call can end.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Completion {
    Success,
    Failure(Failure),
    Ignored,
    Dropped(CallerLocation),
    /// The reader dropped a stream after waiting this much longer than usual for its next frame.
    StreamDropped(Duration),
    /// The call was not sent, because the inner service was not ready.
    InnerNotReady,
    /// The same circuit refused the call further down the stack.
    ReentrantRefusal,
}

/// Who decides when a call is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallerLocation {
    Local,
    /// A server's client, which may disconnect at will.
    Remote,
}

impl From<Outcome> for Completion {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Success => Self::Success,
            Outcome::Failure => Self::Failure(Failure::default()),
            Outcome::Ignored => Self::Ignored,
        }
    }
}
