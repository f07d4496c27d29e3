//! The result of classifying a response or an error, apart from any permit.

use std::time::Duration;

use http::Extensions;

use crate::circuit::Permit;
use crate::outcome::{Failure, FailureKind, Outcome};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Classification {
    /// `None` for a cancelled call, which counts as if its caller had dropped it.
    pub(crate) outcome: Option<Outcome>,
    /// The delay that the server requested, or zero. It is not parsed for a success.
    pub(crate) retry_after: Duration,
    pub(super) failure_kind: FailureKind,
    /// Whether a failure opens the circuit for `retry_after`, regardless of its rules.
    pub(super) opens_circuit: bool,
}

impl Classification {
    #[inline]
    pub(super) fn new(outcome: Outcome) -> Self {
        Self {
            outcome: Some(outcome),
            retry_after: Duration::ZERO,
            failure_kind: FailureKind::Error,
            opens_circuit: false,
        }
    }

    #[inline]
    pub(super) fn record(self, permit: Permit) {
        match self.outcome {
            Some(Outcome::Failure) => permit.record_failure(Failure {
                kind: self.failure_kind,
                retry_after: self.retry_after,
                opens_circuit: self.opens_circuit,
            }),
            Some(outcome) => permit.record(outcome),
            None => drop(permit),
        }
    }

    /// Like `record`, unless `extensions` show that an inner breaker built the response.
    pub(super) fn record_response(self, extensions: &Extensions, permit: Permit) {
        match extensions.get() {
            Some(refusal) => permit.record_refusal(refusal),
            None => self.record(permit),
        }
    }
}
