//! The one interface through which a circuit reaches its log, listeners and metrics.

use std::iter;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};

use super::event::{State, Transition};
use super::identity::{Identity, MemberKey};
use super::log::{LogLimiter, log_transition, log_untracked_calls};
use super::sink::{CounterHandle, MetricsSink, Step};
use super::snapshot::{TotalKind, Totals};
use crate::sync::{Mutex, ignore_poison};
use crate::time::Timestamp;

type Listener<C> = Arc<dyn Fn(&Transition, &C) + Send + Sync>;

/// `C` is the handle to the circuit that listeners receive.
pub(crate) struct Observer<C> {
    metrics: OnceLock<Box<dyn MetricsSink>>,
    /// `None` for an anonymous circuit, whose refusals then clone nothing.
    identity: Option<Arc<Identity>>,
    /// Allocated on first use, since most members of a keyed layer never change state.
    dispatch: Mutex<Option<Box<DispatchState<C>>>>,
}

struct DispatchState<C> {
    listeners: Vec<Listener<C>>,
    log_limiter: LogLimiter,
}

impl<C> Observer<C> {
    pub(crate) fn new(name: Option<Arc<str>>, key: Option<MemberKey>) -> Self {
        Self {
            metrics: OnceLock::new(),
            identity: (name.is_some() || key.is_some()).then(|| Arc::new(Identity { name, key })),
            dispatch: Mutex::new(None),
        }
    }

    pub(crate) fn create_member_observer(&self, key: Option<MemberKey>) -> Self {
        Self::new(self.get_name().cloned(), key)
    }

    #[inline]
    pub(crate) fn get_identity(&self) -> Option<&Arc<Identity>> {
        self.identity.as_ref()
    }

    pub(crate) fn get_name(&self) -> Option<&Arc<str>> {
        self.identity.as_ref()?.name.as_ref()
    }

    pub(crate) fn get_key(&self) -> Option<&MemberKey> {
        self.identity.as_ref()?.key.as_ref()
    }

    pub(crate) fn add_listener(&self, listener: impl Fn(&Transition, &C) + Send + Sync + 'static) {
        self.update_dispatch(|dispatch| dispatch.listeners.push(Arc::new(listener)));
    }

    /// Runs outside the circuit's lock, for one transition at a time. `ancestors` starts with the parent.
    pub(crate) fn dispatch_transition<'a>(
        &'a self,
        mut transition: Transition,
        ancestors: impl Iterator<Item = &'a Self>,
        circuit: &C,
    ) {
        transition.name = self.get_name().cloned();
        transition.key = self.get_key().map(|key| key.text.clone());
        transition.key_label = self.get_key().map(|key| key.label.clone());
        self.update_metrics(|metrics| metrics.record_transition(transition.to));

        let mut ancestors = ancestors.peekable();
        let log_permit = self.update_dispatch(|own| {
            let limiter = &mut own.log_limiter;
            match ancestors.peek() {
                Some(parent) => parent.update_dispatch(|parent| {
                    limiter.admit_transition(transition.to, Some(&mut parent.log_limiter))
                }),
                None => limiter.admit_transition(transition.to, None),
            }
        });
        if let Some(permit) = log_permit {
            catch_observer_panic(|| log_transition(&transition, permit));
        }

        let listeners: Vec<_> = iter::once(self)
            .chain(ancestors)
            .flat_map(|observer| observer.update_dispatch(|dispatch| dispatch.listeners.clone()))
            .collect();
        for listener in listeners {
            catch_observer_panic(|| listener(&transition, circuit));
        }
    }

    /// Reports a call that passed with no member, because this group has `max_keys` of them.
    pub(crate) fn record_untracked_call(&self, max_keys: usize) {
        self.update_metrics(|metrics| metrics.record_untracked_call());
        if let Some(call_count) =
            self.update_dispatch(|dispatch| dispatch.log_limiter.admit_untracked_call())
        {
            let name = self.get_name().map(|name| &**name);
            catch_observer_panic(|| log_untracked_calls(name, max_keys, call_count));
        }
    }

    /// Whether metrics are exported, so that every call and step must be reported.
    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.get_metrics().is_some()
    }

    /// Starts to export metrics, or registers the series again if it has started.
    pub(crate) fn start_recording(&self, parent: Option<&Self>) {
        let key_label = self.get_key().map_or("", |key| &key.label);
        if let Some(metrics) = self.get_metrics() {
            metrics.register_series();
        } else if let Some(parent) = parent.and_then(Self::get_metrics) {
            self.metrics
                .get_or_init(|| parent.create_member_sink(key_label));
        } else {
            #[cfg(feature = "metrics")]
            self.metrics.get_or_init(|| {
                let name = self.get_name().cloned().unwrap_or_default();
                Box::new(super::metrics::CircuitMetrics::new(name, key_label, None))
            });
        }
    }

    /// Removes the circuit from its gauges, and releases its label.
    pub(crate) fn stop_recording(&self) {
        self.update_metrics(|metrics| metrics.detach_circuit());
    }

    /// Counts a call that bypassed the state machine.
    pub(super) fn record_call(&self, kind: TotalKind) -> Option<Box<dyn CounterHandle>> {
        let metrics = self.get_metrics()?;
        catch_observer_panic(|| metrics.record_call(kind))
    }

    /// Runs under the circuit's lock after each step, so that gauges never lag behind a listener.
    pub(crate) fn record_step(
        &self,
        totals_before: &Totals,
        totals_after: &Totals,
        state: State,
        next_probe_at: Option<Timestamp>,
        now: Timestamp,
    ) {
        self.update_metrics(|metrics| {
            metrics.record_step(&Step {
                totals_before,
                totals_after,
                state,
                next_probe_at,
                now,
            });
        });
    }

    #[inline]
    fn get_metrics(&self) -> Option<&dyn MetricsSink> {
        // The constant removes every use of metrics from a build without the feature.
        let metrics = cfg!(feature = "metrics").then(|| self.metrics.get())??;
        Some(&**metrics)
    }

    #[inline]
    fn update_metrics(&self, update: impl FnOnce(&dyn MetricsSink)) {
        if let Some(metrics) = self.get_metrics() {
            catch_observer_panic(|| update(metrics));
        }
    }

    fn update_dispatch<R>(&self, update: impl FnOnce(&mut DispatchState<C>) -> R) -> R {
        update(ignore_poison(self.dispatch.lock()).get_or_insert_with(|| {
            Box::new(DispatchState {
                listeners: Vec::new(),
                log_limiter: LogLimiter::default(),
            })
        }))
    }
}

/// A panic here would fail an unrelated call, and leave later transitions undelivered.
pub(super) fn catch_observer_panic<R>(observe: impl FnOnce() -> R) -> Option<R> {
    // The panic hook has already reported it.
    panic::catch_unwind(AssertUnwindSafe(observe)).ok()
}
