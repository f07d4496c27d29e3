//! The service inside a pool's buffer. It forwards a request to the balancer, or fails it if
//! waiting for an endpoint would hang the caller.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use tokio::time::{Interval, MissedTickBehavior, Sleep, interval, sleep};
use tower::{BoxError, Service};

use super::availability::{Availability, Refusal, Unavailability};
use super::error::NoEndpoints;

/// How long requests wait for discovery, counted from the time when the pool became empty.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);
/// Nothing wakes tower's worker when the request that it holds is cancelled. If that was the last
/// request of a dropped pool, the task would never end.
const BUSY_RECHECK_INTERVAL: Duration = Duration::from_secs(10);

/// `B` is the balancer. `R` counts a refused request and builds its error.
pub(super) struct Dispatcher<B, R> {
    balancer: B,
    refuse_request: R,
    availability: Availability,
    has_discovery_ended: Arc<AtomicBool>,
    discovery_deadline: Option<Pin<Box<Sleep>>>,
    busy_timer: Interval,
    next_action: Action,
}

#[derive(Clone, Copy)]
enum Action {
    Forward,
    Refuse(Refusal),
    ReportNoEndpoints,
}

impl<B, R> Dispatcher<B, R> {
    pub(super) fn new(
        balancer: B,
        refuse_request: R,
        availability: Availability,
        has_discovery_ended: Arc<AtomicBool>,
    ) -> Self {
        let mut busy_timer = interval(BUSY_RECHECK_INTERVAL);
        busy_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            busy_timer,
            balancer,
            refuse_request,
            availability,
            has_discovery_ended,
            discovery_deadline: None,
            next_action: Action::ReportNoEndpoints,
        }
    }

    fn poll_discovery_deadline(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.has_discovery_ended.load(Relaxed) {
            return Poll::Ready(());
        }
        self.discovery_deadline
            .get_or_insert_with(|| Box::pin(sleep(DISCOVERY_TIMEOUT)))
            .poll_unpin(cx)
    }
}

impl<B, R, Req> Service<Req> for Dispatcher<B, R>
where
    B: Service<Req, Error = BoxError, Response: Send + 'static, Future: Send + 'static>,
    R: Fn(&Req, Refusal) -> BoxError,
{
    type Response = B::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<B::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let unavailability = match self.balancer.poll_ready(cx)? {
            Poll::Ready(()) => None,
            Poll::Pending => Some(self.availability.get_unavailability()),
        };
        if !matches!(unavailability, Some(Unavailability::Empty)) {
            self.discovery_deadline = None;
        }
        self.next_action = match unavailability {
            None => Action::Forward,
            Some(Unavailability::Busy) => loop {
                ready!(self.busy_timer.poll_tick(cx));
            },
            Some(Unavailability::Refusing(refusal)) => Action::Refuse(refusal),
            Some(Unavailability::Empty) => {
                ready!(self.poll_discovery_deadline(cx));
                Action::ReportNoEndpoints
            }
        };
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let error = match self.next_action {
            Action::Forward => return self.balancer.call(request).boxed(),
            Action::Refuse(refusal) => (self.refuse_request)(&request, refusal),
            Action::ReportNoEndpoints => NoEndpoints(()).into(),
        };
        future::err(error).boxed()
    }
}
