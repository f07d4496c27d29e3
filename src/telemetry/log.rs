//! Log lines, and their rate limits.

use std::mem;
use std::time::Duration;

use super::event::{State, Transition};
use super::token_bucket::{RateLimit, TokenBucket};
use crate::time::Timestamp;

const TARGET: &str = "tower_breaker";

const CIRCUIT_LIMIT: RateLimit = RateLimit {
    burst_size: 10,
    refill_interval: Duration::from_mins(1),
};
/// For all the members of a group together.
const GROUP_LIMIT: RateLimit = RateLimit {
    burst_size: 50,
    refill_interval: Duration::from_secs(6),
};
const UNTRACKED_CALL_LIMIT: RateLimit = RateLimit {
    burst_size: 1,
    refill_interval: Duration::from_mins(1),
};

/// Openings have their own bucket, so that the probes of one outage cannot hide the next.
#[derive(Default)]
struct TransitionBuckets {
    openings: TokenBucket,
    probes: TokenBucket,
}

impl TransitionBuckets {
    fn try_take(&mut self, is_opening: bool, limit: RateLimit, now: Timestamp) -> bool {
        if is_opening {
            self.openings.try_take(limit, now)
        } else {
            self.probes.try_take(limit, now)
        }
    }
}

/// Decides which of a circuit's events are logged.
#[derive(Default)]
pub(super) struct LogLimiter {
    /// Whether the circuit's last line reported it as open or half-open.
    is_logged_as_open: bool,
    own_buckets: TransitionBuckets,
    member_buckets: TransitionBuckets,
    /// Includes the members' transitions, since a member may be evicted before its next line.
    suppressed_count: u64,
    untracked_call_bucket: TokenBucket,
    unreported_call_count: u64,
}

/// A transition's permission to be logged.
pub(super) struct LogPermit {
    /// Whether this is the first line of an outage.
    is_opening: bool,
    suppressed_count: u64,
}

impl LogLimiter {
    /// A closing is logged exactly if its outage was, so that no closed circuit appears open.
    pub(super) fn admit_transition(
        &mut self,
        to: State,
        mut parent: Option<&mut Self>,
    ) -> Option<LogPermit> {
        let (is_opening, now) = (!self.is_logged_as_open, Timestamp::now());
        let is_admitted = if to == State::Closed {
            self.is_logged_as_open
        } else {
            self.own_buckets.try_take(is_opening, CIRCUIT_LIMIT, now)
                && parent.as_mut().is_none_or(|parent| {
                    parent.member_buckets.try_take(is_opening, GROUP_LIMIT, now)
                })
        };
        if is_admitted {
            self.is_logged_as_open = to != State::Closed;
        }
        let suppressed_count = &mut parent.unwrap_or(self).suppressed_count;
        *suppressed_count += u64::from(!is_admitted);
        is_admitted.then(|| LogPermit {
            is_opening,
            suppressed_count: mem::take(suppressed_count),
        })
    }

    /// If a line is due, returns the number of untracked calls since the last one.
    pub(super) fn admit_untracked_call(&mut self) -> Option<u64> {
        self.unreported_call_count += 1;
        self.untracked_call_bucket
            .try_take(UNTRACKED_CALL_LIMIT, Timestamp::now())
            .then(|| mem::take(&mut self.unreported_call_count))
    }
}

pub(super) fn log_transition(transition: &Transition, permit: LogPermit) {
    let evidence = transition.evidence;
    let last_failure = evidence.and_then(|evidence| evidence.last_failure);
    // `tracing` needs the level as a constant.
    macro_rules! log_at_level {
        ($level:ident) => {
            tracing::$level!(
                target: TARGET,
                circuit = transition.name.as_deref(),
                key = transition.key_label.as_deref(),
                from = %transition.from,
                to = %transition.to,
                reason = ?transition.reason,
                failures = evidence.map(|evidence| evidence.failure_count),
                calls = evidence.map(|evidence| evidence.call_count),
                last_failure = last_failure.map(|kind| kind.to_string()),
                next_probe_in = transition.next_probe_in.map(tracing::field::debug),
                suppressed = std::num::NonZero::new(permit.suppressed_count),
                "circuit is {}", transition.to
            )
        };
    }
    if permit.is_opening {
        log_at_level!(warn);
    } else {
        log_at_level!(info);
    }
}

pub(super) fn log_untracked_calls(name: Option<&str>, max_keys: usize, call_count: u64) {
    tracing::warn!(
        target: TARGET,
        circuit = name,
        max_keys,
        calls = call_count,
        "calls for new keys pass untracked, because no circuit can be evicted; raise `max_keys`"
    );
}
