//! The future of one call.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, hint};

use pin_project_lite::pin_project;
use tokio::task::coop;

use super::reentrancy::{ReentrancyDetector, record_contention};
use super::when_open::FromInnerError;
use crate::circuit::Permit;
use crate::classify::{Classify, ErrorRef};
use crate::error::{CircuitId, CircuitOpen};

pin_project! {
    /// The future of a [`CircuitBreaker`](crate::CircuitBreaker)'s call.
    ///
    /// Dropping it before it ends counts as a [dropped call](crate::DroppedCalls).
    #[must_use = "a future that is dropped counts as a dropped call"]
    pub struct ResponseFuture<F, C, A, Req> {
        #[pin]
        state: FutureState<F, C, A>,
        request: PhantomData<fn(Req)>,
    }
}

pin_project! {
    #[project = FutureStateProjection]
    enum FutureState<F, C, A> {
        Dispatched {
            #[pin]
            future: F,
            classifier: Option<C>,
            permit: Permit,
        },
        ShortCircuited {
            #[pin]
            future: A,
            refused_by: Option<CircuitId>,
            budget: CoopBudget,
        },
    }
}

/// Whether a refusal spends its task's cooperative scheduling budget.
// As wide as the permit's fields, which it overlaps, so that those are moved whole.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)]
pub(super) enum CoopBudget {
    /// `poll_ready` has already yielded.
    Skip,
    /// Nothing else would make a loop of refusals yield.
    Consume,
}

impl<F, C, A, Req> ResponseFuture<F, C, A, Req> {
    #[inline(always)]
    pub(super) fn new_dispatched(future: F, classifier: C, permit: Permit) -> Self {
        Self {
            state: FutureState::Dispatched {
                future,
                classifier: Some(classifier),
                permit,
            },
            request: PhantomData,
        }
    }

    #[inline]
    pub(super) fn new_short_circuited(
        future: A,
        refused_by: Option<CircuitId>,
        budget: CoopBudget,
    ) -> Self {
        Self {
            state: FutureState::ShortCircuited {
                future,
                refused_by,
                budget,
            },
            request: PhantomData,
        }
    }
}

impl<F, C, A, Req, Res, InnerError, Error> Future for ResponseFuture<F, C, A, Req>
where
    F: Future<Output = Result<Res, InnerError>>,
    C: Classify<Req, Res>,
    A: Future<Output = Result<C::Response, Error>>,
    Error: FromInnerError<InnerError>,
{
    type Output = Result<C::Response, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().state.project() {
            FutureStateProjection::Dispatched {
                future,
                classifier,
                permit,
            } => {
                let detector = ReentrancyDetector::new();
                let mut take_classifier = || classifier.take().expect("polled after it was ready");
                // Each arm checks, since a result held whole across the check is copied through memory.
                match permit.run_with_panic_guard(|| future.poll(cx)) {
                    Poll::Pending => {
                        detector.check_permit(permit);
                        Poll::Pending
                    }
                    Poll::Ready(Ok(response)) => {
                        detector.check_permit(permit);
                        Poll::Ready(Ok(
                            take_classifier().on_response(response, permit.take_permit())
                        ))
                    }
                    Poll::Ready(Err(error)) => {
                        detector.check_permit(permit);
                        let error = Error::from_inner_error(error);
                        classify_error(
                            take_classifier(),
                            ErrorRef::new(error.as_error()),
                            permit.take_permit(),
                        );
                        Poll::Ready(Err(error))
                    }
                }
            }
            FutureStateProjection::ShortCircuited {
                future,
                refused_by,
                budget,
            } => {
                hint::cold_path();
                // Recorded here and not in `call`, which a `Buffer` makes on another task.
                if let Some(circuit) = *refused_by {
                    record_contention(circuit);
                }
                if *budget == CoopBudget::Consume {
                    ready!(coop::poll_proceed(cx)).made_progress();
                    *budget = CoopBudget::Skip;
                }
                future.poll(cx)
            }
        }
    }
}

#[inline]
fn classify_error<Req, Res>(
    classifier: impl Classify<Req, Res>,
    error: ErrorRef<'_>,
    mut permit: Permit,
) {
    if permit.is_probe()
        && let Some(refusal) = error.find::<CircuitOpen>()
    {
        permit.complete_if_reentrant(refusal.circuit_id);
    }
    classifier.on_error(error, permit);
}

impl<F, C, A, Req> fmt::Debug for ResponseFuture<F, C, A, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
