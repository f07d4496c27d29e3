//! Seeded random load through a circuit, on paused time.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::time::{Instant, advance};
use tower_breaker::{Circuit, Outcome, Permit, State};

const SEED_COUNT: u64 = 4;
/// Arrival times are truncated to a multiple of this, so that a high rate advances the clock less often.
const TICK: Duration = Duration::from_micros(100);

/// How a call ends if it is admitted, and its latency.
#[derive(Clone, Copy)]
pub enum ScriptedResult {
    Success(Duration),
    Failure(Duration),
    Dropped(Duration),
    /// The call never ends.
    Hang,
}

/// The calls that were scripted to succeed, and how many of them were refused.
#[derive(Debug, Default)]
pub struct SuccessCounts {
    pub offered_count: u32,
    pub refused_count: u32,
}

impl SuccessCounts {
    #[track_caller]
    pub fn assert_refused_below(&self, max_ratio: f64, context: impl fmt::Display) {
        let ratio = f64::from(self.refused_count) / f64::from(self.offered_count);
        assert!(ratio < max_ratio, "{self:?} at {context}");
    }
}

pub struct LoadGenerator {
    pub circuit: Circuit,
    pub calls_per_second: f64,
    seed: u64,
    rng: Rng,
    in_flight: BTreeMap<Instant, Vec<(Permit, Option<Outcome>)>>,
    hung_calls: Vec<Permit>,
}

impl LoadGenerator {
    /// A generator with a new default circuit for each of several seeds at each of `rates`.
    pub fn from_rates(rates: &[f64]) -> impl Iterator<Item = Self> {
        let seed_rate = |&rate| (0..SEED_COUNT).map(move |seed| Self::new(rate, seed));
        rates.iter().flat_map(seed_rate)
    }

    pub fn new(calls_per_second: f64, seed: u64) -> Self {
        // The circuit's jitter comes from the thread's generator.
        fastrand::seed(seed);
        Self {
            circuit: Circuit::default(),
            calls_per_second,
            seed,
            rng: Rng::with_seed(!seed),
            in_flight: BTreeMap::new(),
            hung_calls: Vec::new(),
        }
    }

    /// The mean time in which `call_count` calls arrive.
    pub fn compute_arrival_time(&self, call_count: u32) -> Duration {
        Duration::from_secs_f64(f64::from(call_count) / self.calls_per_second)
    }

    /// Offers calls with Poisson arrivals for `duration`. Calls that have not ended stay in flight.
    pub fn generate_load(
        &mut self,
        duration: Duration,
        sample_result: impl Fn(&mut Rng) -> ScriptedResult,
    ) -> SuccessCounts {
        let start = Instant::now();
        let mut counts = SuccessCounts::default();
        let mut arrival = Duration::ZERO;
        loop {
            arrival += self
                .compute_arrival_time(1)
                .mul_f64(-(1.0 - self.rng.f64()).ln());
            if arrival >= duration {
                self.complete_calls_until(start + duration);
                return counts;
            }
            let tick_count = arrival.div_duration_f64(TICK) as u32;
            self.complete_calls_until(start + TICK * tick_count);
            let result = sample_result(&mut self.rng);
            let is_admitted = self.offer_call(result);
            if let ScriptedResult::Success(_) = result {
                counts.offered_count += 1;
                counts.refused_count += u32::from(!is_admitted);
            }
        }
    }

    /// Offers about `call_count` calls that succeed in 10 to 30 ms.
    pub fn generate_successes(&mut self, call_count: u32) -> SuccessCounts {
        let duration = self.compute_arrival_time(call_count);
        self.generate_load(duration, sample_quick_success)
    }

    /// Offers `call_count` calls at one instant, and then advances the clock by `interval`.
    pub fn send_batch(
        &mut self,
        call_count: u32,
        interval: Duration,
        sample_result: impl Fn(&mut Rng) -> ScriptedResult,
    ) {
        for _ in 0..call_count {
            let result = sample_result(&mut self.rng);
            self.offer_call(result);
        }
        self.complete_calls_until(Instant::now() + interval);
    }

    /// Returns whether the call was admitted.
    pub fn offer_call(&mut self, result: ScriptedResult) -> bool {
        let Ok(permit) = self.circuit.try_acquire() else {
            return false;
        };
        let (latency, outcome) = match result {
            ScriptedResult::Success(latency) => (latency, Some(Outcome::Success)),
            ScriptedResult::Failure(latency) => (latency, Some(Outcome::Failure)),
            ScriptedResult::Dropped(latency) => (latency, None),
            ScriptedResult::Hang => {
                self.hung_calls.push(permit);
                return true;
            }
        };
        let completions = self.in_flight.entry(Instant::now() + latency);
        completions.or_default().push((permit, outcome));
        true
    }

    pub fn complete_calls_until(&mut self, deadline: Instant) {
        while let Some(completions) = self.in_flight.first_entry()
            && *completions.key() <= deadline
        {
            advance_to(*completions.key());
            for (permit, outcome) in completions.remove() {
                match outcome {
                    Some(outcome) => permit.record(outcome),
                    None => drop(permit),
                }
            }
        }
        advance_to(deadline);
    }

    #[track_caller]
    pub fn assert_opened(&self) {
        assert!(self.circuit.snapshot().totals.opened > 0, "{self}");
    }

    #[track_caller]
    pub fn assert_never_opened(&self) {
        assert_eq!(self.circuit.snapshot().totals.opened, 0, "{self}");
    }

    #[track_caller]
    pub fn assert_closed(&self) {
        assert_eq!(self.circuit.state(), State::Closed, "{self}");
    }
}

/// Asserts that under `max_ratio` of the successful calls are refused, summed over the seeds.
#[track_caller]
pub fn assert_available(
    calls_per_second: f64,
    duration: Duration,
    max_ratio: f64,
    sample_result: impl Fn(&mut Rng) -> ScriptedResult,
) {
    let mut total = SuccessCounts::default();
    for mut load in LoadGenerator::from_rates(&[calls_per_second]) {
        let counts = load.generate_load(duration, &sample_result);
        total.offered_count += counts.offered_count;
        total.refused_count += counts.refused_count;
    }
    total.assert_refused_below(max_ratio, format!("{calls_per_second} calls per second"));
}

/// `advance` moves the clock at its first poll. The yield that follows is slow, and no task needs it.
fn advance_to(deadline: Instant) {
    advance(deadline - Instant::now()).now_or_never();
}

/// Between `min` and `max` whole milliseconds, inclusive.
pub fn sample_millis(rng: &mut Rng, min: u64, max: u64) -> Duration {
    Duration::from_millis(rng.u64(min..=max))
}

pub fn sample_quick_success(rng: &mut Rng) -> ScriptedResult {
    ScriptedResult::Success(sample_millis(rng, 10, 30))
}

/// Returns `result` with probability `ratio`, and otherwise a success in 10 to 30 ms.
pub fn mix_with_successes(
    ratio: f64,
    result: ScriptedResult,
) -> impl Fn(&mut Rng) -> ScriptedResult + Copy {
    move |rng| {
        if rng.f64() < ratio {
            result
        } else {
            sample_quick_success(rng)
        }
    }
}

impl fmt::Display for LoadGenerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let totals = self.circuit.snapshot().totals;
        write!(
            f,
            "{} calls per second, seed {}: {totals:?}",
            self.calls_per_second, self.seed
        )
    }
}
