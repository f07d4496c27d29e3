//! The circuit's side of readiness: checking for capacity, waiting for it, and leasing it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Acquire;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::{Sleep, sleep_until};

use super::Circuit;
use super::permit::Permit;
use super::wakers::WaitTarget;
use crate::machine::{AdmissionMode, WaiterId};
use crate::telemetry::State;
use crate::time::Timestamp;

/// A free probe slot wakes only the first waiter. In case that one is never polled, the others check
/// again after a delay that doubles within these bounds.
const MIN_RECHECK_DELAY: Duration = Duration::from_secs(1);
const MAX_RECHECK_DELAY: Duration = Duration::from_secs(16);

impl Circuit {
    /// Waits until the circuit admits a call. It needs a tokio runtime with timers.
    ///
    /// Dropping the future cancels the wait, and counts as no call.
    pub async fn acquire_permit(&self) -> Permit {
        let mut waiter = None;
        loop {
            if self.may_refuse() {
                let waiter = waiter.get_or_insert_with(|| Waiter::new(self));
                poll_fn(|cx| waiter.poll_capacity(true, cx)).await;
            }
            let waiter_id = waiter.as_ref().and_then(Waiter::get_id);
            if let Ok(permit) = self.admit_call(AdmissionMode::Reserved(waiter_id)) {
                return permit;
            }
        }
    }

    /// Returns the state if a call would pass. A denial counts as demand, since under `LoadShed` the
    /// caller makes no call.
    #[inline]
    pub(crate) fn check_capacity(&self, mode: AdmissionMode) -> Option<State> {
        let state = self.shared.load_fast_path_state();
        // `call` reads the clock next, so a second check need not.
        let is_repeated = mode == AdmissionMode::FailFastAfterYield && state.is_open();
        if is_repeated || self.deny_without_lock(state, mode).is_some() {
            return None;
        }
        self.shared.update_state(|state| {
            state.machine.check_capacity(mode).ok()?;
            Some(state.machine.get_state())
        })
    }

    /// Adds a probe slot if an inner breaker on this circuit has leased the one that `mode` needs.
    pub(crate) fn add_slot_if_denied(&self, mode: AdmissionMode) {
        self.shared.update_state(|state| {
            if state.machine.check_admission(mode).is_err() {
                state.machine.add_reentrant_slot();
            }
        });
    }

    /// Whether any caller is waiting for capacity.
    #[cfg_attr(not(feature = "distributed"), allow(dead_code))]
    pub(crate) fn has_waiters(&self) -> bool {
        self.shared
            .read_state(|state| state.wakers.get_first_waiter().is_some())
    }
}

/// A caller that the circuit must wake, or for which it keeps a probe slot.
pub(crate) struct Waiter {
    circuit: Circuit,
    /// Allocated at the first step.
    id: Option<WaiterId>,
    /// Each waiter has its own, since one that is never polled again must block no other.
    timer: Option<Pin<Box<Sleep>>>,
    recheck_delay: Duration,
    /// The waker that awaits the next change of phase, and the circuit's wake count at the time.
    registration: Option<(Waker, u64)>,
}

impl Waiter {
    pub(crate) fn new(circuit: &Circuit) -> Self {
        Self {
            circuit: circuit.clone(),
            id: None,
            timer: None,
            recheck_delay: MIN_RECHECK_DELAY,
            registration: None,
        }
    }

    #[inline]
    pub(crate) fn get_id(&self) -> Option<WaiterId> {
        self.id
    }

    /// Requests a wake-up at the circuit's next change of phase, for a caller that is waiting for the
    /// inner service. Returns whether the circuit still admits `mode`.
    #[inline]
    pub(crate) fn register_waker(&mut self, mode: AdmissionMode, cx: &mut Context<'_>) -> bool {
        // Under steady backpressure, the registration of an earlier call still stands.
        let wake_count = self.circuit.shared.wake_count.load(Acquire);
        if let Some((waker, count)) = &self.registration
            && *count == wake_count
            && waker.will_wake(cx.waker())
            && !self.circuit.may_refuse()
        {
            return true;
        }
        self.renew_registration(mode, wake_count, cx)
    }

    #[inline(never)]
    fn renew_registration(
        &mut self,
        mode: AdmissionMode,
        wake_count: u64,
        cx: &mut Context<'_>,
    ) -> bool {
        let is_waiting = mode != AdmissionMode::FailFast;
        self.registration = (!is_waiting).then(|| (cx.waker().clone(), wake_count));
        let waker = cx.waker().clone();
        let (_replaced, is_admitted, check_at) = self.circuit.shared.update_state(|state| {
            let id = *self
                .id
                .get_or_insert_with(|| state.wakers.allocate_waiter_id());
            state.machine.release_lease(id);
            let replaced = state
                .wakers
                .insert_waker(WaitTarget::InnerService, id, waker);
            let is_admitted = state.machine.check_admission(mode).is_ok();
            (replaced, is_admitted, state.machine.get_next_stall_check())
        });
        // Hung calls may be what blocks the inner service, and then no other step would detect them.
        self.set_timer(check_at.filter(|_| is_waiting), cx);
        is_admitted
    }

    /// Ready with the state once a call would pass. If that call would be a probe, `takes_lease`
    /// reserves its slot.
    pub(crate) fn poll_capacity(&mut self, takes_lease: bool, cx: &mut Context<'_>) -> Poll<State> {
        let waker = cx.waker().clone();
        let (_removed, result) = self.circuit.shared.update_state(|state| {
            let id = *self
                .id
                .get_or_insert_with(|| state.wakers.allocate_waiter_id());
            let Err(denial) = state.machine.check_capacity(AdmissionMode::Wait(Some(id))) else {
                if takes_lease {
                    state.machine.acquire_lease(id);
                }
                return (
                    [Some(waker), state.wakers.remove_waker(id)],
                    Ok(state.machine.get_state()),
                );
            };
            let replaced = state.wakers.insert_waker(WaitTarget::Capacity, id, waker);
            let mut retry_at = denial.retry_at;
            if state.machine.get_state() == State::HalfOpen
                && state.wakers.get_first_waiter() != Some(id)
            {
                retry_at = retry_at.max(Some(state.machine.get_time() + self.recheck_delay));
                self.recheck_delay = (self.recheck_delay * 2).min(MAX_RECHECK_DELAY);
            }
            ([replaced, None], Err(retry_at))
        });
        self.set_timer(result.err().flatten(), cx);
        result.map_or(Poll::Pending, Poll::Ready)
    }

    /// The timer is always new, since the runtime of the previous one may have shut down.
    fn set_timer(&mut self, deadline: Option<Timestamp>, cx: &mut Context<'_>) {
        self.timer = deadline.map(|deadline| Box::pin(sleep_until(deadline.into())));
        if self
            .timer
            .as_mut()
            .is_some_and(|timer| timer.as_mut().poll(cx).is_ready())
        {
            cx.waker().wake_by_ref();
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        let _removed = self.circuit.shared.run_step(|state| {
            state.machine.release_lease(id);
            state.wakers.remove_waker(id)
        });
    }
}
