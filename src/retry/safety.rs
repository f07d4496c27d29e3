//! The safety rules that retries and failover share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::protocol::{Delivery, Protocol};
use crate::classify::RequestHead;
use crate::time::Timestamp;

type IdempotencyRule = dyn Fn(RequestHead<'_>) -> Option<bool> + Send + Sync;

/// Decides whether a request may be sent again.
#[derive(Clone)]
pub(super) struct SafetyRules<C> {
    pub(super) classifier: C,
    pub(super) name: Option<Arc<str>>,
    pub(super) max_body_size: usize,
    pub(super) assume_idempotent: bool,
    pub(super) assume_no_redirects: bool,
    pub(super) idempotency_rule: Option<Arc<IdempotencyRule>>,
}

impl<C> SafetyRules<C> {
    pub(super) fn new(classifier: C) -> Self {
        Self {
            classifier,
            name: None,
            max_body_size: super::settings::DEFAULT_MAX_BODY_SIZE,
            assume_idempotent: false,
            assume_no_redirects: false,
            idempotency_rule: None,
        }
    }

    #[inline]
    pub(super) fn read_limits<Res>(&self, head: RequestHead<'_>) -> ResendLimits
    where
        C: Protocol<Res>,
    {
        let is_idempotent = (self.idempotency_rule.as_ref())
            .and_then(|rule| rule(head))
            .unwrap_or_else(|| {
                self.assume_idempotent || head.method.is_idempotent() || has_idempotency_key(head)
            });
        ResendLimits {
            is_idempotent,
            may_redirect: C::HAS_REDIRECTS && !self.assume_no_redirects,
            deadline: C::compute_deadline(head.headers),
        }
    }

    /// `body_size` is `None` if a part of the body was not recorded.
    pub(super) fn check_resend(
        &self,
        limits: ResendLimits,
        body_size: Option<u64>,
        delivery: Delivery,
    ) -> Result<(), StopReason> {
        match delivery {
            Delivery::Unsent => Ok(()),
            Delivery::UnsentUnlessRedirected if !limits.may_redirect => Ok(()),
            _ if !limits.is_idempotent => Err(StopReason::NotIdempotent),
            Delivery::UnsentUnlessRedirected => Ok(()),
            Delivery::Unknown => match body_size {
                Some(size) if size <= self.max_body_size as u64 => Ok(()),
                _ => Err(StopReason::NotReplayable),
            },
        }
    }
}

/// What a request's head says about sending it again.
#[derive(Clone, Copy)]
pub(super) struct ResendLimits {
    is_idempotent: bool,
    may_redirect: bool,
    deadline: Option<Timestamp>,
}

impl ResendLimits {
    pub(super) fn check_deadline(self, delay: Duration) -> Result<(), StopReason> {
        match self.measure_time_left() {
            Some(time_left) if time_left <= delay => Err(StopReason::DeadlineExceeded),
            _ => Ok(()),
        }
    }

    pub(super) fn measure_time_left(self) -> Option<Duration> {
        (self.deadline).map(|deadline| deadline - Timestamp::now())
    }
}

fn has_idempotency_key(head: RequestHead<'_>) -> bool {
    let key = head.headers.get("idempotency-key");
    key.is_some_and(|key| !key.as_bytes().trim_ascii().is_empty())
}

impl<C: fmt::Debug> fmt::Debug for SafetyRules<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SafetyRules")
            .field("classifier", &self.classifier)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// Why a failed request gets no further attempt.
#[derive(Clone, Copy, Debug)]
pub(super) enum StopReason {
    NotIdempotent,
    NotReplayable,
    AttemptsExhausted,
    BudgetExhausted,
    RetryAfterTooLong,
    DeadlineExceeded,
    CircuitOpen,
    ReadinessError,
}

impl StopReason {
    pub(super) fn as_label(self) -> &'static str {
        match self {
            Self::NotIdempotent => "not_idempotent",
            Self::NotReplayable => "not_replayable",
            Self::AttemptsExhausted => "attempts_exhausted",
            Self::BudgetExhausted => "budget_exhausted",
            Self::RetryAfterTooLong => "retry_after_too_long",
            Self::DeadlineExceeded => "deadline_exceeded",
            Self::CircuitOpen => "circuit_open",
            Self::ReadinessError => "readiness_error",
        }
    }
}
