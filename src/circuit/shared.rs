//! What all handles of a circuit share: the state machine behind its lock, and the fast path.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;
use std::{iter, ptr};

use super::counters::{CounterKind, CounterPool, Counters, Stripe};
use super::deadline::store_if_changed;
use super::group::Group;
use super::wakers::Wakers;
use crate::error::CircuitId;
use crate::machine::{FastPathState, StateMachine, WakeScope};
use crate::settings::SettingsOverride;
use crate::sync::{AtomicU64, Mutex, MutexGuard, OnceLock, ignore_poison};
use crate::telemetry::{Observer, TotalKind, Totals, Transition};
use crate::time::Timestamp;

/// Any further transitions are left to the next step, so a slow listener delays no caller for long.
const MAX_TRANSITIONS_PER_STEP: usize = 16;

static COUNTER_POOL: CounterPool<Shared> = CounterPool::new();

/// The fields that every thread reads come first, away from the cache lines that the lock guards.
#[repr(C)]
pub(super) struct Shared {
    fast_path_state: AtomicU64,
    pub(super) counters: OnceLock<Counters<Self>>,
    pub(super) observer: Observer<Arc<Self>>,
    /// Set when a layer declares that it creates its circuits from this one.
    pub(super) group: std::sync::OnceLock<Box<Group<Self>>>,
    /// The group's circuit, and this member's id in it.
    pub(super) membership: Option<(Arc<Self>, u64)>,
    /// Set when a layer wraps a service in this very circuit.
    pub(super) has_service: AtomicBool,
    /// Increases each time that every registered waker is removed and woken.
    pub(super) wake_count: AtomicU64,
    state: Mutex<LockedState>,
}

#[repr(C)]
pub(super) struct LockedState {
    pub(super) machine: StateMachine,
    /// Under the machine's lock, so that nothing can change between a check and a wait.
    pub(super) wakers: Wakers,
    /// The settings that were given to this member alone.
    pub(super) settings_override: Option<Box<SettingsOverride>>,
    /// Some thread is passing transitions to the observer.
    is_dispatching: bool,
}

impl Shared {
    pub(super) fn new(
        machine: StateMachine,
        observer: Observer<Arc<Self>>,
        membership: Option<(Arc<Self>, u64)>,
    ) -> Arc<Self> {
        Arc::new(Self {
            fast_path_state: AtomicU64::new(machine.compute_fast_path_state().0),
            counters: OnceLock::new(),
            observer,
            group: std::sync::OnceLock::new(),
            membership,
            has_service: AtomicBool::new(false),
            wake_count: AtomicU64::new(0),
            state: Mutex::new(LockedState {
                machine,
                wakers: Wakers::default(),
                settings_override: None,
                is_dispatching: false,
            }),
        })
    }

    #[inline]
    pub(super) fn get_id(&self) -> CircuitId {
        CircuitId(ptr::from_ref(self).addr())
    }

    pub(super) fn get_parent(&self) -> Option<&Arc<Self>> {
        self.membership.as_ref().map(|(parent, _)| parent)
    }

    #[inline]
    pub(super) fn load_fast_path_state(&self) -> FastPathState {
        FastPathState(self.fast_path_state.load(Acquire))
    }

    pub(super) fn sum_counter(&self, kind: CounterKind) -> u64 {
        self.counters
            .get()
            .map_or(0, |counters| counters.sum_counter(kind))
    }

    pub(super) fn count_untimed_in_flight(&self) -> u64 {
        self.counters.get().map_or(0, Counters::count_in_flight)
    }

    /// Reads the state as it was left, without catching up with the clock.
    pub(super) fn read_state<R>(&self, read: impl FnOnce(&LockedState) -> R) -> R {
        read(&self.lock_state())
    }

    /// Catches the machine up with the clock, and then runs `update` as a step.
    #[inline]
    pub(super) fn update_state<R>(
        self: &Arc<Self>,
        update: impl FnOnce(&mut LockedState) -> R,
    ) -> R {
        self.run_step(|state| {
            state.machine.apply_elapsed_time();
            update(state)
        })
    }

    /// Runs `step` under the lock. Wakers and listeners run after the lock is released, so they may
    /// use the circuit.
    #[inline]
    pub(super) fn run_step<R>(self: &Arc<Self>, step: impl FnOnce(&mut LockedState) -> R) -> R {
        let mut state = self.lock_state();
        let result = self.apply_step(&mut state, step);
        let deferred_action = state.machine.take_deferred_action();
        if state.machine.has_effects() {
            self.run_effects(state);
        } else {
            drop(state);
        }
        if let Some(action) = deferred_action {
            action();
        }
        result
    }

    /// Like [`update_state`](Self::update_state), but leaves wakers and listeners to the next step.
    pub(super) fn update_state_deferred(self: &Arc<Self>, update: impl FnOnce(&mut LockedState)) {
        self.apply_step(&mut self.lock_state(), |state| {
            state.machine.apply_elapsed_time();
            update(state);
        });
    }

    pub(super) fn leave_group(&self) {
        if let Some((parent, member_id)) = &self.membership
            && let Some(group) = parent.group.get()
        {
            group.lock_registry().members.remove(member_id);
        }
    }

    #[inline]
    fn lock_state(&self) -> MutexGuard<'_, LockedState> {
        ignore_poison(self.state.lock())
    }

    #[inline]
    fn apply_step<R>(
        self: &Arc<Self>,
        state: &mut LockedState,
        step: impl FnOnce(&mut LockedState) -> R,
    ) -> R {
        state.machine.set_time(Timestamp::now());
        let totals_before = self
            .observer
            .is_recording()
            .then(|| *state.machine.get_totals());
        let result = step(state);
        self.publish_state(&mut state.machine, totals_before.as_ref());
        result
    }

    #[inline]
    fn publish_state(self: &Arc<Self>, machine: &mut StateMachine, totals_before: Option<&Totals>) {
        let mut fast_path_state = machine.compute_fast_path_state();
        if let Some(totals_before) = totals_before {
            self.observer.record_step(
                totals_before,
                machine.get_totals(),
                machine.get_state(),
                machine.get_next_probe(),
                machine.get_time(),
            );
            fast_path_state = fast_path_state.with_metrics();
        }
        if machine.is_sampling() || self.counters.get().is_some() {
            let counters = self.counters.get_or_init(|| {
                let counters = COUNTER_POOL.acquire_counters(Arc::downgrade(self));
                machine.set_fast_path_counts(Box::new(counters.clone()));
                counters
            });
            counters
                .header
                .open_until
                .store_deadline(machine.get_next_probe());
            counters
                .header
                .skip_successes_until
                .store_deadline(machine.compute_skip_deadline());
            store_if_changed(&counters.header.fast_path_state, fast_path_state.0);
        }
        store_if_changed(&self.fast_path_state, fast_path_state.0);
    }

    #[cold]
    fn run_effects(self: &Arc<Self>, mut state: MutexGuard<'_, LockedState>) {
        let scope = state.machine.take_wake_scope();
        let wakers = state.wakers.take_wakers(scope);
        self.wake_count
            .fetch_add((scope == WakeScope::Everyone).into(), Release);
        // One thread dispatches at a time, which keeps transitions in order.
        let mut next = if state.is_dispatching {
            None
        } else {
            state.pop_transition(0)
        };
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        let mut dispatched_count = 0;
        while let Some(transition) = next {
            let ancestors = iter::successors(self.get_parent(), |parent| parent.get_parent());
            self.observer.dispatch_transition(
                transition,
                ancestors.map(|parent| &parent.observer),
                self,
            );
            dispatched_count += 1;
            next = self.lock_state().pop_transition(dispatched_count);
        }
    }
}

impl Stripe<Shared> {
    /// Counts a call that the state machine need not see, in the totals and in any metrics.
    #[inline]
    pub(super) fn count_call(&self, kind: TotalKind, state: FastPathState) {
        // The metrics come first: once the call is counted, the stripe may be recycled.
        if state.has_metrics()
            && !self.counter_cache.try_record(kind)
            && let Some(shared) = self.upgrade_circuit()
        {
            self.counter_cache.record_uncached(kind, &shared.observer);
        }
        self.increment_counter(CounterKind::Total(kind));
    }
}

impl LockedState {
    fn pop_transition(&mut self, dispatched_count: usize) -> Option<Transition> {
        let has_budget = dispatched_count < MAX_TRANSITIONS_PER_STEP;
        let transition = has_budget.then(|| self.machine.pop_transition()).flatten();
        self.is_dispatching = transition.is_some();
        transition
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.leave_group();
        if let Some(counters) = self.counters.get() {
            COUNTER_POOL.release_counters(counters.clone());
        }
    }
}
