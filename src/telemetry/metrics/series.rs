//! The series that have one pair of `circuit` and `key` labels.
//!
//! No handle is kept for long. A recorder may be installed late, and an exporter with an idle
//! timeout deletes a series without invalidating its handles. For the same reasons a gauge is always
//! set, never incremented.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::mem;
use std::ptr;
use std::sync::{self, Arc, RwLock, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use metrics::{Counter, Gauge, Key, Label, Level, Metadata, describe_counter, describe_gauge};
use metrics::{SharedString, with_recorder};

use crate::sync::{Mutex, ignore_poison};
use crate::telemetry::event::State;
use crate::telemetry::sink::CounterHandle;
use crate::telemetry::snapshot::TotalKind;
use crate::time::Timestamp;

const CALLS_METRIC: &str = "tower_breaker_calls_total";
const SLOW_CALLS_METRIC: &str = "tower_breaker_slow_calls_total";
const UNTRACKED_CALLS_METRIC: &str = "tower_breaker_untracked_calls_total";
const TRANSITIONS_METRIC: &str = "tower_breaker_transitions_total";
const NOT_CLOSED_METRIC: &str = "tower_breaker_not_closed";
const NEXT_PROBE_METRIC: &str = "tower_breaker_next_probe_timestamp_seconds";

/// Far below any idle timeout. It is measured in real time, as the exporter's is, and on the coarse
/// clock, since reading the precise one costs more than the rest of a call.
const CACHED_COUNTER_LIFETIME: coarsetime::Duration = coarsetime::Duration::from_millis(5);

static METADATA: Metadata<'_> = Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

/// A circuit's name and key label.
type SeriesId = (Arc<str>, Arc<str>);
type Registry = BTreeMap<SeriesId, Weak<SeriesSet>>;

/// Circuits with equal labels must share one count, or each would overwrite the others' gauge.
fn lock_registry() -> sync::MutexGuard<'static, Registry> {
    static REGISTRY: sync::Mutex<Registry> = sync::Mutex::new(BTreeMap::new());
    ignore_poison(REGISTRY.lock())
}

pub(super) struct SeriesSet {
    id: SeriesId,
    /// Indexed by [`TotalKind`].
    calls: [Key; 5],
    cached_calls: RwLock<[Option<CachedCounter>; 5]>,
    slow_calls: Key,
    untracked_calls: Key,
    /// Indexed by [`State`].
    transitions: [Key; 3],
    not_closed: Key,
    next_probe: Key,
    /// Locked while the gauges are set, so that the last value set is the current one.
    not_closed_circuits: Mutex<NotClosedCircuits>,
}

/// Several circuits share a series if they have one name, or if their keys have no label.
#[derive(Default)]
struct NotClosedCircuits {
    count: u32,
    /// How many of them have their next probe at each Unix time.
    probe_counts: BTreeMap<Duration, u32>,
}

impl NotClosedCircuits {
    fn move_probe(&mut self, from: Option<Duration>, to: Option<Duration>) {
        if let Some(Entry::Occupied(mut entry)) = from.map(|time| self.probe_counts.entry(time)) {
            *entry.get_mut() -= 1;
            if *entry.get() == 0 {
                entry.remove();
            }
        }
        if let Some(time) = to {
            *self.probe_counts.entry(time).or_default() += 1;
        }
    }
}

pub(super) struct CachedCounter {
    counter: Counter,
    /// The recorder that issued `counter`. A thread may have a local one.
    recorder_address: usize,
    expires_at: coarsetime::Instant,
}

impl CachedCounter {
    #[inline]
    fn try_add(&self, count: u64) -> bool {
        let is_valid = self.recorder_address == get_recorder_address()
            && coarsetime::Instant::now_without_cache_update() < self.expires_at;
        if is_valid {
            self.counter.increment(count);
        }
        is_valid
    }
}

impl CounterHandle for CachedCounter {
    fn try_increment(&self) -> bool {
        self.try_add(1)
    }
}

impl SeriesSet {
    pub(super) fn get_or_create(name: &Arc<str>, key_label: &Arc<str>) -> Arc<Self> {
        let id = (name.clone(), key_label.clone());
        let mut registry = lock_registry();
        let entry = registry.entry(id.clone()).or_default();
        let series = entry.upgrade().unwrap_or_else(|| Arc::new(Self::new(id)));
        *entry = Arc::downgrade(&series);
        drop(registry);
        series.register_series();
        series
    }

    fn new(id: SeriesId) -> Self {
        // The Prometheus exporter reads two backslashes as one, which would merge distinct labels.
        let escape = |text: &str| SharedString::from(Arc::<str>::from(text.replace('\\', r"\\")));
        let labels = vec![
            Label::new("circuit", escape(&id.0)),
            Label::new("key", escape(&id.1)),
        ];
        let build_key = |metric| Key::from_parts(metric, labels.clone());
        let build_labelled_key = |metric, name: &'static str, value: &'static str| {
            Key::from_parts(metric, [&labels[..], &[Label::new(name, value)]].concat())
        };
        Self {
            id,
            calls: ["succeeded", "failed", "ignored", "dropped", "refused"]
                .map(|outcome| build_labelled_key(CALLS_METRIC, "outcome", outcome)),
            cached_calls: RwLock::default(),
            slow_calls: build_key(SLOW_CALLS_METRIC),
            untracked_calls: build_key(UNTRACKED_CALLS_METRIC),
            transitions: ["closed", "open", "half_open"]
                .map(|state| build_labelled_key(TRANSITIONS_METRIC, "to", state)),
            not_closed: build_key(NOT_CLOSED_METRIC),
            next_probe: build_key(NEXT_PROBE_METRIC),
            not_closed_circuits: Mutex::default(),
        }
    }

    /// Creates each missing counter at 0, so that `rate()` includes its first increment.
    pub(super) fn register_series(&self) {
        describe_counter!(
            CALLS_METRIC,
            "Calls that ended or were refused, by outcome."
        );
        describe_counter!(
            SLOW_CALLS_METRIC,
            "Calls that exceeded the slow-call limit."
        );
        describe_counter!(UNTRACKED_CALLS_METRIC, "Calls with no circuit at max_keys.");
        describe_counter!(TRANSITIONS_METRIC, "State transitions, by the new state.");
        describe_gauge!(NOT_CLOSED_METRIC, "Circuits that are open or half-open.");
        describe_gauge!(NEXT_PROBE_METRIC, "Unix time of the next probe, or 0.");

        // A new recorder can have the address of one that was dropped.
        *ignore_poison(self.cached_calls.write()) = Default::default();
        let counters = self.calls.iter().chain(&self.transitions);
        for key in counters.chain([&self.slow_calls]) {
            get_counter(key).increment(0);
        }
        self.update_gauges(|_| ());
    }

    #[inline]
    pub(super) fn record_calls(&self, kind: TotalKind, count: u64) {
        if let Some(cached) = &ignore_poison(self.cached_calls.read())[kind as usize]
            && cached.try_add(count)
        {
            return;
        }
        let cached = self.record_calls_uncached(kind, count);
        ignore_poison(self.cached_calls.write())[kind as usize] = Some(cached);
    }

    /// Returns the handle, for the calls that follow.
    pub(super) fn record_calls_uncached(&self, kind: TotalKind, count: u64) -> CachedCounter {
        let counter = get_counter(&self.calls[kind as usize]);
        counter.increment(count);
        CachedCounter {
            counter,
            recorder_address: get_recorder_address(),
            expires_at: coarsetime::Instant::now_without_cache_update() + CACHED_COUNTER_LIFETIME,
        }
    }

    pub(super) fn record_slow_calls(&self, count: u64) {
        get_counter(&self.slow_calls).increment(count);
    }

    pub(super) fn record_untracked_call(&self) {
        get_counter(&self.untracked_calls).increment(1);
    }

    pub(super) fn record_transition(&self, to: State) {
        get_counter(&self.transitions[to as usize]).increment(1);
    }

    fn update_gauges(&self, update: impl FnOnce(&mut NotClosedCircuits)) {
        let mut circuits = ignore_poison(self.not_closed_circuits.lock());
        update(&mut circuits);
        get_gauge(&self.not_closed).set(circuits.count);
        let earliest_probe = circuits.probe_counts.keys().next();
        get_gauge(&self.next_probe).set(earliest_probe.copied().unwrap_or_default());
    }
}

impl Drop for SeriesSet {
    fn drop(&mut self) {
        let mut registry = lock_registry();
        // Another thread may have replaced the entry since the last reference was dropped.
        if registry.get(&self.id).map(Weak::strong_count) == Some(0) {
            registry.remove(&self.id);
        }
    }
}

/// Counts one circuit in the `not_closed` gauge until it is dropped.
pub(super) struct NotClosedGuard {
    series: Arc<SeriesSet>,
    next_probe_at: Option<Timestamp>,
    /// `next_probe_at` as Unix time.
    probe_timestamp: Option<Duration>,
}

impl NotClosedGuard {
    pub(super) fn new(series: &Arc<SeriesSet>) -> Self {
        series.update_gauges(|circuits| circuits.count += 1);
        Self {
            series: series.clone(),
            next_probe_at: None,
            probe_timestamp: None,
        }
    }

    pub(super) fn is_in_series(&self, series: &Arc<SeriesSet>) -> bool {
        Arc::ptr_eq(&self.series, series)
    }

    /// Reads the system clock only if `next_probe_at` has changed.
    pub(super) fn set_next_probe(&mut self, next_probe_at: Option<Timestamp>, now: Timestamp) {
        if next_probe_at != self.next_probe_at {
            let to_timestamp =
                |time: Timestamp| (SystemTime::now() + (time - now)).duration_since(UNIX_EPOCH);
            let timestamp = next_probe_at.and_then(|time| to_timestamp(time).ok());
            let previous = mem::replace(&mut self.probe_timestamp, timestamp);
            ignore_poison(self.series.not_closed_circuits.lock()).move_probe(previous, timestamp);
            self.next_probe_at = next_probe_at;
        }
    }

    pub(super) fn publish_gauges(&self) {
        self.series.update_gauges(|_| ());
    }
}

impl Drop for NotClosedGuard {
    fn drop(&mut self) {
        self.series.update_gauges(|circuits| {
            circuits.count -= 1;
            circuits.move_probe(self.probe_timestamp, None);
        });
    }
}

fn get_recorder_address() -> usize {
    with_recorder(|recorder| ptr::from_ref(recorder).addr())
}

fn get_counter(key: &Key) -> Counter {
    with_recorder(|recorder| recorder.register_counter(key, &METADATA))
}

fn get_gauge(key: &Key) -> Gauge {
    with_recorder(|recorder| recorder.register_gauge(key, &METADATA))
}
