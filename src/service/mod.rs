//! The breaker as a Tower service: one admission path for every kind of layer.

mod future;
mod readiness;
mod reentrancy;
pub mod when_open;

use std::panic::{self, AssertUnwindSafe};
use std::task::{Context, Poll, Waker};
use std::{fmt, hint};

use tower::Service;
use tower::load::Load;

use self::future::CoopBudget;
pub use self::future::ResponseFuture;
use self::readiness::Readiness;
use self::reentrancy::ReentrancyDetector;
use self::when_open::{FromInnerError, Refuse, WhenOpen};
use crate::circuit::{Circuit, Permit};
use crate::classify::{Classify, ErrorRef, Tracking};
use crate::keyed::{Circuits, Keyed};
use crate::outcome::{Completion, FailureKind};
use crate::selection::SelectCircuit;

/// A service `S` behind a circuit. [`CircuitBreakerLayer`](crate::CircuitBreakerLayer) makes it.
///
/// `C` is the [classifier](crate::classify), `K` is one [`Circuit`] or [keyed](crate::keyed) ones,
/// and `O` is [what happens when the circuit is open](crate::when_open). Clones share the circuit.
pub struct CircuitBreaker<S, C, K = Circuit, O = Refuse> {
    inner: S,
    classifier: C,
    circuits: K,
    when_open: O,
    readiness: Readiness,
}

impl<S, C, K, O> CircuitBreaker<S, C, K, O> {
    #[inline]
    pub(crate) fn new(inner: S, classifier: C, circuits: K, when_open: O) -> Self {
        Self {
            inner,
            classifier,
            circuits,
            when_open,
            readiness: Readiness::default(),
        }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service, to change.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Removes the breaker and returns the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, C, O> CircuitBreaker<S, C, Circuit, O> {
    /// The circuit that guards this service.
    pub fn circuit(&self) -> &Circuit {
        &self.circuits
    }
}

impl<S, C, By, Key, O> CircuitBreaker<S, C, Keyed<By, Key>, O> {
    /// The circuits that guard this service.
    pub fn circuits(&self) -> &Circuits<Key> {
        &self.circuits.circuits
    }
}

impl<S, C, K, O, Req> Service<Req> for CircuitBreaker<S, C, K, O>
where
    S: Service<Req>,
    C: Classify<Req, S::Response>,
    K: SelectCircuit<Req>,
    O: WhenOpen<Req, S::Response, C>,
    O::Error: FromInnerError<S::Error>,
{
    type Response = C::Response;
    type Error = O::Error;
    type Future = ResponseFuture<S::Future, C, O::Future, Req>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let circuit = (!K::IS_KEYED).then(|| self.circuits.get_parent());
        // A service that cannot get ready has failed its caller, though no call was made.
        let acquire_permit = || acquire_readiness_permit(circuit?);
        let poll_inner = |cx: &mut Context<'_>| {
            let polled = panic::catch_unwind(AssertUnwindSafe(|| self.inner.poll_ready(cx)));
            polled.unwrap_or_else(|panic| {
                if let Some(permit) = acquire_permit() {
                    permit.record_failure(FailureKind::Panic.into());
                }
                panic::resume_unwind(panic)
            })
        };
        self.readiness
            .poll_ready(circuit, O::MODE, cx, poll_inner)
            .map_err(|error| {
                let error = O::Error::from_inner_error(error);
                if let Some(permit) = acquire_permit() {
                    self.classifier
                        .clone()
                        .on_error(ErrorRef::new(error.as_error()), permit);
                }
                error
            })
    }

    // Inlined so that the future is built in place: copying it out costs a third of a call.
    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let budget = if K::IS_KEYED {
            CoopBudget::Consume
        } else {
            CoopBudget::Skip
        };
        let mut classifier = self.classifier.clone();
        let admitted = match classifier.on_request(&request) {
            Tracking::Counted => self
                .circuits
                .admit_call(&request, self.readiness.get_call_mode(O::MODE)),
            Tracking::Exempt => Ok(Permit::new_untracked()),
        };
        let mut permit = match admitted {
            Ok(permit) => permit,
            Err(refusal) => {
                let refused_by = Some(refusal.circuit_id);
                let future = self.when_open.handle_refusal(refusal, request, classifier);
                self.readiness.end_attempt(O::MODE);
                return ResponseFuture::new_short_circuited(future, refused_by, budget);
            }
        };
        permit.ignore_owner_panics();
        permit.set_caller_location(O::CALLER_LOCATION);
        let is_inner_ready = self.readiness.end_attempt(O::MODE);
        // A caller that was readied for a refusal may be admitted after all, but it cannot wait now.
        if !is_inner_ready {
            hint::cold_path();
            let mut cx = Context::from_waker(Waker::noop());
            match permit.run_with_panic_guard(|| self.inner.poll_ready(&mut cx)) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(error)) => {
                    let error = O::Error::from_inner_error(error);
                    classifier.on_error(ErrorRef::new(error.as_error()), permit.take_permit());
                    return ResponseFuture::new_short_circuited(
                        O::build_error_future(error),
                        None,
                        budget,
                    );
                }
                Poll::Pending => {
                    permit.complete_call(Completion::InnerNotReady);
                    let circuit = self.circuits.get_parent();
                    let refusal = circuit.build_open_error(circuit.get_refusal_reason(), None);
                    let future = self.when_open.handle_refusal(refusal, request, classifier);
                    return ResponseFuture::new_short_circuited(future, None, budget);
                }
            }
        }
        let detector = ReentrancyDetector::new();
        let future = permit.run_with_panic_guard(|| self.inner.call(request));
        detector.check_permit(&mut permit);
        ResponseFuture::new_dispatched(future, classifier, permit)
    }
}

#[cold]
fn acquire_readiness_permit(circuit: &Circuit) -> Option<Permit> {
    circuit.try_acquire().ok()
}

/// A clone is not ready, whatever the original is.
impl<S: Clone, C: Clone, K: Clone, O: Clone> Clone for CircuitBreaker<S, C, K, O> {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(
            self.inner.clone(),
            self.classifier.clone(),
            self.circuits.clone(),
            self.when_open.clone(),
        )
    }
}

impl<S: Load, C, K, O> Load for CircuitBreaker<S, C, K, O> {
    type Metric = S::Metric;

    fn load(&self) -> S::Metric {
        self.inner.load()
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService, C, K, O> tonic::server::NamedService
    for CircuitBreaker<S, C, K, O>
{
    const NAME: &'static str = S::NAME;
}

impl<S: fmt::Debug, C: fmt::Debug, K: fmt::Debug, O: fmt::Debug> fmt::Debug
    for CircuitBreaker<S, C, K, O>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CircuitBreaker")
            .field("inner", &self.inner)
            .field("classifier", &self.classifier)
            .field("circuits", &self.circuits)
            .field("when_open", &self.when_open)
            .finish_non_exhaustive()
    }
}
