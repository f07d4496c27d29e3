//! The counters of calls that bypass the lock, with a stripe for each thread.
//!
//! Only a circuit with more calls than it times has them. They are `'static`, so that a permit can
//! refer to them with no reference count, and are recycled when their circuit is dropped.

use std::collections::VecDeque;
use std::iter;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use super::deadline::AtomicDeadline;
use crate::latency::is_call_sampled;
use crate::machine::FastPathState;
use crate::rule::FastPathCounts;
use crate::shards::SHARD_COUNT;
use crate::sync::{AtomicU64, Mutex, get_thread_id, ignore_poison};
use crate::telemetry::{CounterCache, TotalKind};

const NO_OWNER: u64 = 0;
/// When this many calls are admitted with no success between them, one is timed, and then one in
/// each `BACKLOG_SAMPLING_PERIOD`. This reveals a hang that follows a fall in traffic.
const BACKLOG_SAMPLING_OFFSET: u64 = 16;
const BACKLOG_SAMPLING_PERIOD: u64 = 64;

#[derive(Clone, Copy)]
pub(super) enum CounterKind {
    Total(TotalKind),
    Admitted,
    /// A completion that was passed on to the state machine, which has it in its own totals.
    Reported,
    /// A caller that found the circuit open, even if it then made no call.
    Demand,
}

const COUNTER_KIND_COUNT: usize = TotalKind::VALUES.len() + 3;

impl CounterKind {
    #[inline]
    fn to_index(self) -> usize {
        match self {
            Self::Admitted => 0,
            Self::Reported => 1,
            Self::Demand => 2,
            Self::Total(kind) => 3 + kind as usize,
        }
    }
}

/// The first thread to count here owns the stripe. As the only writer of `owner_counts`, it needs no
/// atomic addition.
#[repr(C, align(64))]
pub(super) struct Stripe<T: 'static> {
    header: &'static Header<T>,
    owner_thread_id: AtomicU64,
    /// These two only select the calls to time, so a lost update is harmless.
    call_index: AtomicU64,
    last_success_index: AtomicU64,
    owner_counts: [AtomicU64; COUNTER_KIND_COUNT],
    shared_counts: [AtomicU64; COUNTER_KIND_COUNT],
    pub(super) counter_cache: CounterCache,
}

/// What permits that do not hold their circuit need from it.
#[repr(align(64))]
pub(super) struct Header<T> {
    pub(super) fast_path_state: AtomicU64,
    /// Until then, every call is refused.
    pub(super) open_until: AtomicDeadline,
    /// Until then, successes need only be counted.
    pub(super) skip_successes_until: AtomicDeadline,
    circuit: Mutex<Weak<T>>,
}

impl<T> Stripe<T> {
    #[inline]
    pub(super) fn increment_counter(&self, kind: CounterKind) {
        if matches!(kind, CounterKind::Total(TotalKind::Succeeded)) {
            self.last_success_index
                .store(self.call_index.load(Relaxed), Relaxed);
        }
        self.increment_on_thread(kind, get_thread_id());
    }

    #[inline]
    fn increment_on_thread(&self, kind: CounterKind, thread_id: u64) {
        if self.owner_thread_id.load(Relaxed) == thread_id {
            let counter = &self.owner_counts[kind.to_index()];
            counter.store(counter.load(Relaxed) + 1, Release);
        } else {
            self.increment_shared_counter(kind);
        }
    }

    #[inline]
    pub(super) fn load_fast_path_state(&self) -> FastPathState {
        FastPathState(self.header.fast_path_state.load(Acquire))
    }

    pub(super) fn is_skipping_successes(&self) -> bool {
        self.header.skip_successes_until.load_remaining().is_some()
    }

    pub(super) fn upgrade_circuit(&self) -> Option<Arc<T>> {
        ignore_poison(self.header.circuit.lock()).upgrade()
    }

    #[cold]
    fn increment_shared_counter(&self, kind: CounterKind) {
        if self.owner_thread_id.load(Relaxed) == NO_OWNER {
            // Losing this race only leaves the thread on the slower counter.
            let owner = &self.owner_thread_id;
            let _ = owner.compare_exchange(NO_OWNER, get_thread_id(), Relaxed, Relaxed);
        }
        self.shared_counts[kind.to_index()].fetch_add(1, Release);
    }
}

pub(super) struct Counters<T: 'static> {
    stripes: &'static [Stripe<T>],
    pub(super) header: &'static Header<T>,
}

impl<T> Clone for Counters<T> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<T> Counters<T> {
    fn allocate_counters() -> Self {
        let header = &*Box::leak(Box::new(Header {
            fast_path_state: AtomicU64::new(0),
            open_until: AtomicDeadline::default(),
            skip_successes_until: AtomicDeadline::default(),
            circuit: Mutex::default(),
        }));
        let create_stripe = || Stripe {
            header,
            owner_thread_id: AtomicU64::new(NO_OWNER),
            call_index: AtomicU64::new(0),
            last_success_index: AtomicU64::new(0),
            owner_counts: Default::default(),
            shared_counts: Default::default(),
            counter_cache: CounterCache::default(),
        };
        let stripes = iter::repeat_with(create_stripe)
            .take(*SHARD_COUNT)
            .collect();
        Self {
            stripes: Vec::leak(stripes),
            header,
        }
    }

    /// Counts an admission, unless the call must be timed.
    #[inline(always)]
    pub(super) fn try_admit(&self, sampling_level: u32) -> Option<&'static Stripe<T>> {
        let thread_id = get_thread_id();
        let stripe = self.get_stripe(thread_id);
        let call_index = stripe.call_index.load(Relaxed) + 1;
        stripe.call_index.store(call_index, Relaxed);
        let backlog_count = call_index.wrapping_sub(stripe.last_success_index.load(Relaxed));
        if is_call_sampled(call_index, sampling_level)
            || backlog_count % BACKLOG_SAMPLING_PERIOD == BACKLOG_SAMPLING_OFFSET
        {
            return None;
        }
        stripe.increment_on_thread(CounterKind::Admitted, thread_id);
        Some(stripe)
    }

    #[inline]
    pub(super) fn select_stripe(&self) -> &'static Stripe<T> {
        self.get_stripe(get_thread_id())
    }

    #[inline]
    fn get_stripe(&self, thread_id: u64) -> &'static Stripe<T> {
        &self.stripes[thread_id as usize & (self.stripes.len() - 1)]
    }

    pub(super) fn clear_counter_caches(&self) {
        for stripe in self.stripes {
            stripe.counter_cache.clear_handles();
        }
    }

    pub(super) fn sum_counter(&self, kind: CounterKind) -> u64 {
        let index = kind.to_index();
        let sum_stripe = |stripe: &Stripe<T>| {
            stripe.owner_counts[index].load(Acquire) + stripe.shared_counts[index].load(Acquire)
        };
        self.stripes.iter().map(sum_stripe).sum()
    }

    pub(super) fn count_in_flight(&self) -> u64 {
        // Completions are read first, so that the admission of each is seen too.
        let totals = TotalKind::VALUES
            .into_iter()
            .filter(|&kind| kind != TotalKind::Refused);
        let completions = totals
            .map(CounterKind::Total)
            .chain([CounterKind::Reported]);
        let completion_count: u64 = completions.map(|kind| self.sum_counter(kind)).sum();
        self.sum_counter(CounterKind::Admitted) - completion_count
    }
}

impl<T: Send + Sync> FastPathCounts for Counters<T> {
    fn count_successes(&self) -> u64 {
        self.sum_counter(CounterKind::Total(TotalKind::Succeeded))
    }

    fn count_demand(&self) -> u64 {
        self.sum_counter(CounterKind::Demand)
    }
}

/// The counters of dropped circuits. It is no larger than the peak number in use.
pub(super) struct CounterPool<T: 'static>(std::sync::Mutex<VecDeque<Counters<T>>>);

impl<T> CounterPool<T> {
    pub(super) const fn new() -> Self {
        Self(std::sync::Mutex::new(VecDeque::new()))
    }

    pub(super) fn acquire_counters(&self, circuit: Weak<T>) -> Counters<T> {
        let mut released = ignore_poison(self.0.lock());
        // A permit can outlive its circuit, and must not count in another.
        let idle_index = released
            .iter()
            .position(|counters| counters.count_in_flight() == 0);
        let recycled = idle_index.and_then(|index| released.remove(index));
        let counters = recycled.unwrap_or_else(Counters::allocate_counters);
        for stripe in counters.stripes {
            let counts = stripe.owner_counts.iter().chain(&stripe.shared_counts);
            counts
                .chain([
                    &stripe.owner_thread_id,
                    &stripe.call_index,
                    &stripe.last_success_index,
                ])
                .for_each(|count| count.store(0, Relaxed));
        }
        *ignore_poison(counters.header.circuit.lock()) = circuit;
        counters
    }

    pub(super) fn release_counters(&self, counters: Counters<T>) {
        *ignore_poison(counters.header.circuit.lock()) = Weak::new();
        counters.clear_counter_caches();
        // loom's atomics cannot outlive one execution.
        if !cfg!(loom) {
            ignore_poison(self.0.lock()).push_back(counters);
        }
    }
}
