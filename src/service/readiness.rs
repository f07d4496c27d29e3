//! `poll_ready` for one clone of a service.
//!
//! An open circuit must report "not ready" and must also fail at once. An error from `poll_ready`
//! would tell Tower that the service is dead, and `Pending` until recovery would hang most callers.
//! So by default the first poll is `Pending` and wakes its task, the second is ready, and `call`
//! refuses.

use std::task::{Context, Poll, ready};
use std::{hint, mem};

use super::reentrancy::{ReentrancyDetector, record_contention};
use crate::circuit::{Circuit, Waiter};
use crate::machine::AdmissionMode;
use crate::telemetry::State;

#[derive(Default)]
pub(super) struct Readiness {
    stage: Stage,
    waiter: Option<Box<Waiter>>,
}

/// What this clone has last told its caller.
#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    NotReady,
    /// "Not ready" once, because the circuit would refuse.
    Yielded,
    /// "Ready", without polling the inner service.
    ReadyToRefuse,
    Ready,
}

impl Readiness {
    /// `circuit` is `None` where it depends on the request. `mode` is the layer's.
    #[inline(always)]
    pub(super) fn poll_ready<E>(
        &mut self,
        circuit: Option<&Circuit>,
        mode: AdmissionMode,
        cx: &mut Context<'_>,
        poll_inner: impl FnOnce(&mut Context<'_>) -> Poll<Result<(), E>>,
    ) -> Poll<Result<(), E>> {
        match (mode, self.stage) {
            // Balancers learn to avoid an endpoint when it turns back to `Pending`.
            (AdmissionMode::Wait(_), _) => self.stage = Stage::NotReady,
            (_, Stage::Ready | Stage::ReadyToRefuse) => return Poll::Ready(Ok(())),
            _ => {}
        }
        match circuit.filter(|circuit| circuit.may_refuse()) {
            Some(circuit) => {
                hint::cold_path();
                self.poll_restricted(circuit, mode, cx, poll_inner)
            }
            None => self.poll_inner(circuit, mode, cx, poll_inner),
        }
    }

    /// The mode in which `call` requests admission, given the layer's `mode`.
    #[inline]
    pub(super) fn get_call_mode(&self, mode: AdmissionMode) -> AdmissionMode {
        match (mode, self.stage) {
            (AdmissionMode::Wait(_), Stage::Ready) => {
                AdmissionMode::Reserved(self.waiter.as_ref().and_then(|waiter| waiter.get_id()))
            }
            (_, Stage::Yielded | Stage::ReadyToRefuse) => AdmissionMode::FailFastAfterYield,
            _ => AdmissionMode::FailFast,
        }
    }

    /// Returns whether the inner service was found ready.
    #[inline]
    pub(super) fn end_attempt(&mut self, mode: AdmissionMode) -> bool {
        // Only a waiting caller has a lease or a position in the queue to give up.
        if mode != AdmissionMode::FailFast && self.waiter.is_some() {
            self.waiter = None;
        }
        mem::take(&mut self.stage) == Stage::Ready
    }

    #[inline(always)]
    fn poll_inner<E>(
        &mut self,
        circuit: Option<&Circuit>,
        mode: AdmissionMode,
        cx: &mut Context<'_>,
        poll_inner: impl FnOnce(&mut Context<'_>) -> Poll<Result<(), E>>,
    ) -> Poll<Result<(), E>> {
        let readiness = poll_inner(cx);
        match (&readiness, circuit) {
            (Poll::Ready(Ok(())), _) => self.stage = Stage::Ready,
            // Frees the lease, so that the error can count as the probe.
            (Poll::Ready(Err(_)), _) => _ = self.end_attempt(mode),
            (Poll::Pending, Some(circuit)) => self.register_waker(circuit, mode, cx),
            (Poll::Pending, None) => {}
        }
        readiness
    }

    /// Polls for a circuit that may refuse the call.
    #[inline(never)]
    fn poll_restricted<E>(
        &mut self,
        circuit: &Circuit,
        mode: AdmissionMode,
        cx: &mut Context<'_>,
        poll_inner: impl FnOnce(&mut Context<'_>) -> Poll<Result<(), E>>,
    ) -> Poll<Result<(), E>> {
        let capacity = self.poll_capacity(circuit, mode, cx);
        let Poll::Ready(Some(state)) = capacity else {
            record_contention(circuit.get_id());
            return capacity.map(|_| Ok(()));
        };
        let detector = ReentrancyDetector::new();
        ready!(self.poll_inner(Some(circuit), mode, cx, poll_inner))?;
        if state != State::HalfOpen {
            return Poll::Ready(Ok(()));
        }
        if detector.find_contention() == Some(circuit.get_id()) {
            circuit.add_slot_if_denied(self.get_call_mode(mode));
        }
        if mode != AdmissionMode::FailFast {
            record_contention(circuit.get_id());
            if self
                .get_waiter(circuit)
                .poll_capacity(true, cx)
                .is_pending()
            {
                self.stage = Stage::NotReady;
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Ready with the state if a call would pass, or with `None` if it is to be refused.
    #[inline(always)]
    fn poll_capacity(
        &mut self,
        circuit: &Circuit,
        mode: AdmissionMode,
        cx: &mut Context<'_>,
    ) -> Poll<Option<State>> {
        if mode != AdmissionMode::FailFast {
            return self.get_waiter(circuit).poll_capacity(false, cx).map(Some);
        }
        match (circuit.check_capacity(self.get_call_mode(mode)), self.stage) {
            (Some(state), _) => return Poll::Ready(Some(state)),
            (None, Stage::Yielded) => {
                self.stage = Stage::ReadyToRefuse;
                return Poll::Ready(None);
            }
            (None, _) => self.stage = Stage::Yielded,
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    #[inline]
    fn register_waker(&mut self, circuit: &Circuit, mode: AdmissionMode, cx: &mut Context<'_>) {
        self.stage = Stage::NotReady;
        if !self.get_waiter(circuit).register_waker(mode, cx) {
            cx.waker().wake_by_ref();
        }
    }

    #[inline]
    fn get_waiter(&mut self, circuit: &Circuit) -> &mut Waiter {
        self.waiter
            .get_or_insert_with(|| Box::new(Waiter::new(circuit)))
    }
}
