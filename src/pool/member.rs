//! One endpoint of a [`Pool`](super::Pool), as the balancer sees it.

use std::task::{Context, Poll};
use std::time::Duration;

use tower::load::pending_requests::Count;
use tower::load::{CompleteOnResponse, Load, PendingRequests};
use tower::{BoxError, Service};

use super::availability::AvailabilityEntry;
use crate::circuit::Circuit;
use crate::machine::StateMachine;
use crate::telemetry::State;
use crate::time::Timestamp;

/// After a circuit closes, its endpoint's share of the calls rises linearly for this long.
const SLOW_START_DURATION: Duration = Duration::from_secs(5);
/// The share at the start of that time, relative to a peer's.
const INITIAL_WEIGHT: f64 = 0.1;

/// Wraps a service that is behind `circuit`.
pub(super) struct PoolMember<S> {
    service: PendingRequests<S>,
    circuit: Circuit,
    availability: AvailabilityEntry,
    recovery: Recovery,
}

#[derive(Clone, Copy)]
enum Recovery {
    Complete,
    NotClosed,
    SlowStart { closed_at: Timestamp },
}

/// The balancer selects the lower of two loads, compared field by field.
#[derive(Debug, PartialEq, PartialOrd)]
pub(super) struct MemberLoad {
    /// Slow start loses comparisons instead of refusing, so it never reduces the pool's capacity.
    is_deprioritized: bool,
    pending_count: Count,
}

impl<S> PoolMember<S> {
    pub(super) fn new(service: S, circuit: Circuit, availability: AvailabilityEntry) -> Self {
        Self {
            service: PendingRequests::new(service, CompleteOnResponse::default()),
            circuit,
            availability,
            recovery: Recovery::Complete,
        }
    }
}

impl<S: Service<Req, Error = BoxError>, Req> Service<Req> for PoolMember<S> {
    type Response = S::Response;
    type Error = BoxError;
    type Future = <PendingRequests<S> as Service<Req>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let readiness = self.service.poll_ready(cx);
        if let Poll::Ready(Err(error)) = &readiness {
            tracing::warn!(
                target: "tower_breaker",
                circuit = self.circuit.name(),
                key = self.circuit.get_key_label(),
                %error,
                "endpoint removed from the pool: its poll_ready failed"
            );
        }
        // Reading the state locks the circuit, which a ready endpoint rarely needs.
        let find_refusal = |machine: &StateMachine| {
            // In a dry run only the inner service can be pending, and traffic must not change.
            (machine.get_state() != State::Closed && !machine.get_settings().dry_run)
                .then(|| (machine.get_refusal_reason(), machine.get_next_probe()))
        };
        let refusal = (readiness.is_pending())
            .then(|| self.circuit.read_current_machine(find_refusal))
            .flatten();
        match refusal {
            Some((reason, next_probe_at)) => self.availability.mark_refusing(reason, next_probe_at),
            None => self.availability.clear_refusing(),
        }
        self.recovery = match self.recovery {
            _ if refusal.is_some() => Recovery::NotClosed,
            Recovery::NotClosed if self.circuit.state() == State::Closed => Recovery::SlowStart {
                closed_at: Timestamp::now(),
            },
            Recovery::SlowStart { closed_at } if closed_at.elapsed() >= SLOW_START_DURATION => {
                Recovery::Complete
            }
            unchanged => unchanged,
        };
        readiness
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.service.call(request)
    }
}

impl<S> Load for PoolMember<S> {
    type Metric = MemberLoad;

    fn load(&self) -> MemberLoad {
        let is_deprioritized = match self.recovery {
            Recovery::Complete | Recovery::NotClosed => false,
            Recovery::SlowStart { closed_at } => {
                let progress = closed_at.elapsed().div_duration_f64(SLOW_START_DURATION);
                fastrand::f64() > progress.max(INITIAL_WEIGHT)
            }
        };
        MemberLoad {
            is_deprioritized,
            pending_count: self.service.load(),
        }
    }
}

/// A call in flight or a user's handle keeps the circuit alive, but it is no longer a peer.
impl<S> Drop for PoolMember<S> {
    fn drop(&mut self) {
        self.circuit.detach_member();
    }
}
