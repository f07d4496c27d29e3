//! An inner service's error, as classifiers see it.

use std::error::Error;
use std::{fmt, io};

use super::Classification;
use super::caller_error::is_caller_error;
use crate::circuit::Permit;
use crate::error_chain::walk_error_chain;
use crate::outcome::{FailureKind, Outcome};

/// A view of an inner service's error.
///
/// It replaces `&dyn Error`, because a closure over that fails to compile under
/// `tokio::spawn`.
#[derive(Clone, Copy)]
pub struct ErrorRef<'a>(&'a (dyn Error + 'static));

impl<'a> ErrorRef<'a> {
    /// Wraps `error`, to test a classifier or to classify a call made without Tower.
    pub fn new(error: &'a (dyn Error + 'static)) -> Self {
        Self(error)
    }

    /// The error itself.
    pub fn get(self) -> &'a (dyn Error + 'static) {
        self.0
    }

    /// The first `E` in the error or among its sources.
    pub fn find<E: Error + 'static>(self) -> Option<&'a E> {
        walk_error_chain(self.0).find_map(<dyn Error>::downcast_ref)
    }

    /// The default outcome: a failure, unless the error is another breaker's
    /// [`CircuitOpen`](crate::CircuitOpen), or `http`, hyper, hyper-util, h2 or reqwest attributes it
    /// to the request or its sender. Those are ignored.
    pub fn outcome(self) -> Outcome {
        if walk_error_chain(self.0).any(is_caller_error) {
            Outcome::Ignored
        } else {
            Outcome::Failure
        }
    }

    /// Pairs `outcome` with the kind of this error.
    pub(super) fn classify_as(self, outcome: Outcome) -> Classification {
        Classification {
            failure_kind: self.find_failure_kind().unwrap_or_default(),
            ..Classification::new(outcome)
        }
    }

    /// Skips the search for a [`FailureKind`] if the circuit only counts the call.
    #[inline]
    pub(super) fn record_as(self, outcome: Outcome, mut permit: Permit) {
        if !permit.try_count_completion(outcome) {
            self.classify_as(outcome).record(permit);
        }
    }

    pub(crate) fn find_failure_kind(self) -> Option<FailureKind> {
        walk_error_chain(self.0).find_map(map_failure_kind)
    }
}

/// Checks `error` alone, not its sources.
fn map_failure_kind(error: &(dyn Error + 'static)) -> Option<FailureKind> {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return match error.kind() {
            io::ErrorKind::TimedOut => Some(FailureKind::Timeout),
            // A wrapper, whose source may be more specific.
            io::ErrorKind::Other => None,
            kind => Some(FailureKind::Io(kind)),
        };
    }
    #[cfg(feature = "reqwest")]
    if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) {
        return Some(FailureKind::Timeout);
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::TimeoutExpired>() {
        return Some(FailureKind::Timeout);
    }
    let is_timeout = error.is::<tokio::time::error::Elapsed>()
        || error.is::<tower::timeout::error::Elapsed>()
        || error.downcast_ref().is_some_and(hyper::Error::is_timeout);
    is_timeout.then_some(FailureKind::Timeout)
}

impl fmt::Debug for ErrorRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.0, f)
    }
}

impl fmt::Display for ErrorRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.0, f)
    }
}
