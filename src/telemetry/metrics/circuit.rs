//! Routes one circuit's events to its series.

use std::sync::{Arc, OnceLock};

use super::labels::{LabelClaim, LabelTable};
use super::series::{NotClosedGuard, SeriesSet};
use crate::sync::{Mutex, ignore_poison};
use crate::telemetry::event::State;
use crate::telemetry::identity::OVERFLOW_LABEL;
use crate::telemetry::sink::{CounterHandle, MetricsSink, Step};
use crate::telemetry::snapshot::TotalKind;
use crate::time::Timestamp;

pub(crate) struct CircuitMetrics {
    name: Arc<str>,
    key_label: Arc<str>,
    own_series: OnceLock<Arc<SeriesSet>>,
    /// `None` for a circuit that always has its own series.
    membership: Option<Membership>,
    member_group: OnceLock<Arc<GroupMetrics>>,
    gauge_state: Mutex<GaugeState>,
}

pub(crate) struct Membership {
    group: Arc<GroupMetrics>,
    claim: Arc<LabelClaim>,
}

impl Membership {
    fn request_label(&self, now: Timestamp) {
        ignore_poison(self.group.labels.lock()).request_label(&self.claim, now);
    }
}

#[derive(Default)]
struct GroupMetrics {
    labels: Mutex<LabelTable>,
    overflow_series: OnceLock<Arc<SeriesSet>>,
}

#[derive(Default)]
struct GaugeState {
    not_closed: Option<NotClosedGuard>,
    is_detached: bool,
}

impl CircuitMetrics {
    pub(crate) fn new(name: Arc<str>, key_label: &str, membership: Option<Membership>) -> Self {
        let metrics = Self {
            name,
            key_label: key_label.into(),
            own_series: OnceLock::new(),
            membership,
            member_group: OnceLock::new(),
            gauge_state: Mutex::default(),
        };
        metrics.resolve_series();
        metrics
    }

    /// Returns the series that the circuit reports to now, and registers them on first use.
    fn resolve_series(&self) -> &Arc<SeriesSet> {
        match &self.membership {
            Some(Membership { group, claim }) if !claim.has_label() => group
                .overflow_series
                .get_or_init(|| SeriesSet::get_or_create(&self.name, &OVERFLOW_LABEL.into())),
            _ => self
                .own_series
                .get_or_init(|| SeriesSet::get_or_create(&self.name, &self.key_label)),
        }
    }

    fn update_gauges(&self, step: &Step<'_>, call_count: u64) {
        let mut gauge_state = ignore_poison(self.gauge_state.lock());
        if gauge_state.is_detached {
            return;
        }
        let is_open = step.state != State::Closed;
        if let Some(membership @ Membership { claim, .. }) = &self.membership {
            claim.record_calls(call_count);
            claim.set_open(is_open);
            if !claim.has_label() && claim.is_established() {
                membership.request_label(step.now);
            }
        }
        let (series, not_closed) = (self.resolve_series(), &mut gauge_state.not_closed);
        not_closed.take_if(|guard| !is_open || !guard.is_in_series(series));
        if is_open {
            let guard = not_closed.get_or_insert_with(|| NotClosedGuard::new(series));
            guard.set_next_probe(step.next_probe_at, step.now);
            guard.publish_gauges();
        }
    }
}

impl MetricsSink for CircuitMetrics {
    fn create_member_sink(&self, key_label: &str) -> Box<dyn MetricsSink> {
        // The keyless member shares the parent's series.
        let membership = (!key_label.is_empty()).then(|| Membership {
            group: self.member_group.get_or_init(Arc::default).clone(),
            claim: Arc::default(),
        });
        if let Some(membership) = &membership {
            membership.request_label(Timestamp::now());
        }
        Box::new(Self::new(self.name.clone(), key_label, membership))
    }

    fn register_series(&self) {
        self.resolve_series().register_series();
    }

    fn record_call(&self, kind: TotalKind) -> Box<dyn CounterHandle> {
        let counter = self.resolve_series().record_calls_uncached(kind, 1);
        if let Some(membership) = &self.membership {
            membership.claim.record_calls(1);
        }
        // Refusals may be the only events for longer than the exporter's idle timeout.
        if let Some(guard) = &ignore_poison(self.gauge_state.lock()).not_closed {
            guard.publish_gauges();
        }
        Box::new(counter)
    }

    fn record_step(&self, step: &Step<'_>) {
        let (mut before, mut after) = (*step.totals_before, *step.totals_after);
        let deltas = TotalKind::VALUES.map(|kind| *after.get_mut(kind) - *before.get_mut(kind));
        self.update_gauges(step, deltas.iter().sum());

        let series = self.resolve_series();
        for (kind, delta) in TotalKind::VALUES.into_iter().zip(deltas) {
            if delta > 0 {
                series.record_calls(kind, delta);
            }
        }
        if after.slow > before.slow {
            series.record_slow_calls(after.slow - before.slow);
        }
    }

    fn record_transition(&self, to: State) {
        let series = self.resolve_series();
        series.register_series();
        series.record_transition(to);
    }

    fn record_untracked_call(&self) {
        self.resolve_series().record_untracked_call();
    }

    fn detach_circuit(&self) {
        *ignore_poison(self.gauge_state.lock()) = GaugeState {
            not_closed: None,
            is_detached: true,
        };
        if let Some(Membership { group, claim }) = &self.membership
            && claim.has_label()
        {
            ignore_poison(group.labels.lock()).release_label(claim);
        }
    }
}

impl Drop for CircuitMetrics {
    fn drop(&mut self) {
        self.detach_circuit();
    }
}
