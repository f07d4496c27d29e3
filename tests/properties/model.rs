//! A reference model of the explicit rules, as the public documentation states them. It keeps every
//! result and recomputes each decision from that history.

use std::collections::BTreeMap;
use std::time::Duration;

use tower_breaker::{DroppedCalls, Reason, State, Totals, Window};

use crate::settings_spec::{RateSpec, SettingsSpec, WaitSpec};
use crate::steps::{Command, Completion};
use crate::support::secs;

/// The states before and after, the reason and the open duration.
pub type TransitionRecord = (State, State, Reason, Option<Duration>);

/// When each call was recorded, and whether it counted as a failure.
type History = Vec<(Duration, bool)>;

pub struct Model {
    pub spec: SettingsSpec,
    pub now: Duration,
    pub state: State,
    pub reason: Reason,
    pub totals: Totals,
    pub transitions: Vec<TransitionRecord>,
    pub calls: BTreeMap<usize, Call>,
    next_call_id: usize,
    generation: Generation,
    /// How often the circuit has opened in this outage.
    open_count: u32,
    last_open_duration: Duration,
}

/// The state that each transition discards.
#[derive(Default)]
struct Generation {
    started_at: Duration,
    probe_at: Option<Duration>,
    consecutive_history: History,
    failure_rate_history: History,
    slow_rate_history: History,
    probe_success_count: u32,
    probe_failure_count: u32,
}

#[derive(Default)]
pub struct Call {
    started_at: Duration,
    slot_expires_at: Duration,
    is_stale: bool,
    is_slow: bool,
    streaming_since: Option<Duration>,
    has_counted_as_success: bool,
}

impl Model {
    pub fn new(spec: SettingsSpec) -> Self {
        Self {
            spec,
            now: Duration::ZERO,
            state: State::Closed,
            reason: Reason::New,
            totals: Totals::default(),
            transitions: Vec::new(),
            calls: BTreeMap::new(),
            next_call_id: 0,
            generation: Generation::default(),
            open_count: 0,
            last_open_duration: Duration::ZERO,
        }
    }

    pub fn get_probe_delay(&self) -> Option<Duration> {
        self.generation.probe_at.map(|time| time - self.now)
    }

    /// Does what the circuit does "at its next call or read".
    pub fn apply_elapsed_time(&mut self) {
        for id in self.calls.keys().copied().collect::<Vec<_>>() {
            let call = self.calls.get_mut(&id).unwrap();
            let is_waiting = !call.is_slow && call.streaming_since.is_none();
            if is_waiting
                && self
                    .spec
                    .get_slow_call_limit()
                    .is_some_and(|limit| self.now - call.started_at > limit)
            {
                call.is_slow = true;
                self.totals.slow += 1;
                if !call.is_stale {
                    self.record_slow_call();
                }
            }
        }
        if self
            .generation
            .probe_at
            .is_some_and(|time| time <= self.now)
        {
            self.enter_state(State::HalfOpen, Reason::WaitEnded, None);
        }
        if self.state == State::HalfOpen {
            for call in self
                .calls
                .values_mut()
                .filter(|call| !call.is_stale && !call.has_counted_as_success)
            {
                call.has_counted_as_success = call
                    .streaming_since
                    .is_some_and(|since| self.now - since >= secs(1));
                self.generation.probe_success_count += u32::from(call.has_counted_as_success);
            }
            self.close_if_recovered();
        }
    }

    /// Returns the call's id, unless it is refused.
    pub fn start_call(&mut self) -> Option<usize> {
        let holds_slot = |call: &&Call| {
            !call.is_stale
                && !call.is_slow
                && call.streaming_since.is_none()
                && self.now < call.slot_expires_at
        };
        let is_admitted = match self.state {
            State::Closed => true,
            State::Open => false,
            State::HalfOpen => {
                // Under a probe failure rate, a result keeps its slot.
                let result_count = self
                    .spec
                    .probe_failure_quarters
                    .map_or(0, |_| self.count_probe_results());
                let slot_count =
                    self.calls.values().filter(holds_slot).count() + result_count as usize;
                Some(slot_count) < self.spec.get_probe_limit()
            }
        };
        self.totals.refused += u64::from(!is_admitted);
        is_admitted.then(|| {
            self.next_call_id += 1;
            self.calls.insert(
                self.next_call_id,
                Call {
                    started_at: self.now,
                    slot_expires_at: self.now + self.spec.probe_timeout,
                    ..Call::default()
                },
            );
            self.next_call_id
        })
    }

    pub fn mark_delivering(&mut self, id: usize) {
        self.calls
            .get_mut(&id)
            .unwrap()
            .streaming_since
            .get_or_insert(self.now);
    }

    pub fn complete_call(&mut self, id: usize, completion: Completion) {
        let call = self.calls.remove(&id).unwrap();
        let completion = completion.to_counted(call.streaming_since.is_some());
        completion.add_to_totals(&mut self.totals);
        match completion {
            _ if call.is_stale => {}
            Completion::Success => self.record_outcome(&call, false),
            Completion::Dropped if self.spec.dropped_calls != DroppedCalls::Fail => {}
            Completion::Ignored => {}
            _ => self.record_outcome(&call, true),
        }
        // Even a stale call's `Retry-After` delay extends the open duration.
        if let Completion::RetryAfter(delay) = completion {
            self.extend_open_duration(delay.min(self.spec.max_retry_after));
        }
    }

    fn record_outcome(&mut self, call: &Call, failed: bool) {
        if self.state == State::HalfOpen && call.is_slow {
            // It has already counted as a failed probe.
        } else if self.state == State::HalfOpen && !failed {
            self.generation.probe_success_count += u32::from(!call.has_counted_as_success);
        } else if self.state == State::HalfOpen {
            self.record_failed_probe();
        } else if !call.is_slow {
            self.evaluate_rules(Some(failed), Some(false));
        } else if self.spec.get_slow_call_rate().is_some() {
            self.evaluate_rules(Some(failed), None);
        }
    }

    fn count_probe_results(&self) -> u32 {
        self.generation.probe_success_count + self.generation.probe_failure_count
    }

    fn record_failed_probe(&mut self) {
        self.generation.probe_failure_count += 1;
        let probe_rate = self.spec.probes.zip(self.spec.probe_failure_quarters);
        if probe_rate.is_none_or(|(probe_count, quarters)| {
            self.generation.probe_failure_count * 4 >= probe_count * quarters
        }) {
            self.open_circuit(Reason::ProbeFailed);
        } else {
            self.close_if_recovered();
        }
    }

    fn close_if_recovered(&mut self) {
        if Some(self.count_probe_results()) >= self.spec.successes_to_close.or(self.spec.probes) {
            self.enter_state(State::Closed, Reason::Recovered, None);
        }
    }

    fn extend_open_duration(&mut self, duration: Duration) {
        let Some(probe_at) = &mut self.generation.probe_at else {
            return;
        };
        *probe_at = (self.now + duration).max(*probe_at);
        self.last_open_duration = self.last_open_duration.max(duration);
        // A transition of this step has not been dispatched yet.
        if let Some((.., open_duration)) = self.transitions.last_mut() {
            *open_duration = Some(duration).max(*open_duration);
        }
    }

    pub fn apply_command(&mut self, command: Command) {
        let is_forced = self.reason == Reason::Forced;
        let (state, reason) = match (command, self.state) {
            (Command::ForceOpen, _) => (State::Open, Reason::Forced),
            (Command::ForceClosed, _) => (State::Closed, Reason::Forced),
            (Command::Release, State::Open) if is_forced => (State::HalfOpen, Reason::Released),
            (Command::Release, State::Closed) if is_forced => (State::Closed, Reason::Released),
            (Command::Reset, _) if !is_forced => (State::Closed, Reason::Reset),
            (Command::Trip, State::Closed | State::HalfOpen) if !is_forced => {
                return self.open_circuit(Reason::Tripped);
            }
            (Command::TripFor(duration), _) if !is_forced => {
                if self.state != State::Open {
                    self.expire_outage();
                    self.enter_state(State::Open, Reason::Tripped, Some(duration));
                }
                return self.extend_open_duration(duration);
            }
            _ => return,
        };
        (self.open_count, self.last_open_duration) = (0, Duration::ZERO);
        self.enter_state(state, reason, None);
    }

    pub fn apply_spec(&mut self, spec: SettingsSpec) {
        if spec.consecutive_failures != self.spec.consecutive_failures {
            self.generation.consecutive_history.clear();
        }
        if spec.failure_rate != self.spec.failure_rate {
            self.generation.failure_rate_history.clear();
        }
        self.spec = spec;
    }

    fn record_slow_call(&mut self) {
        if self.state == State::HalfOpen {
            self.record_failed_probe();
        } else if self.spec.get_slow_call_rate().is_some() {
            self.evaluate_rules(None, Some(true));
        } else {
            self.evaluate_rules(Some(true), None);
        }
    }

    /// Passes what is newly known of a call to the rules of a closed circuit.
    fn evaluate_rules(&mut self, failed: Option<bool>, was_slow: Option<bool>) {
        let (now, spec, generation) = (self.now, &self.spec, &mut self.generation);
        let mut reasons = Vec::new();
        if let Some(failed) = failed {
            generation.consecutive_history.push((now, failed));
            generation.failure_rate_history.push((now, failed));
            let run = generation
                .consecutive_history
                .iter()
                .rev()
                .take_while(|(_, failed)| *failed);
            if spec
                .consecutive_failures
                .is_some_and(|limit| run.count() >= limit as usize)
            {
                reasons.push(Reason::ConsecutiveFailures);
            }
            if is_rate_reached(spec.failure_rate, &generation.failure_rate_history, now) {
                reasons.push(Reason::FailureRate);
            }
        }
        if let Some(was_slow) = was_slow {
            generation.slow_rate_history.push((now, was_slow));
            if is_rate_reached(
                spec.get_slow_call_rate(),
                &generation.slow_rate_history,
                now,
            ) {
                reasons.push(Reason::SlowCallRate);
            }
        }
        if !reasons.is_empty() && self.reason != Reason::Forced {
            self.open_circuit(reasons[0]);
        }
    }

    /// The backoff restarts once the circuit has been closed for long enough.
    fn expire_outage(&mut self) {
        let closed_duration = self.now - self.generation.started_at;
        if self.state == State::Closed && closed_duration >= self.last_open_duration.max(secs(10)) {
            (self.open_count, self.last_open_duration) = (0, Duration::ZERO);
        }
    }

    fn open_circuit(&mut self, reason: Reason) {
        self.expire_outage();
        let wait = match self.spec.wait.expect("an explicit `wait`") {
            WaitSpec::Fixed(wait) => wait,
            WaitSpec::Backoff {
                initial,
                max,
                multiplier,
                ..
            } => (0..self.open_count).fold(initial, |wait, _| max.min(wait * multiplier)),
        };
        (self.open_count, self.last_open_duration) = (self.open_count + 1, wait);
        self.enter_state(State::Open, reason, Some(wait));
    }

    fn enter_state(&mut self, state: State, reason: Reason, wait: Option<Duration>) {
        if state != self.state {
            self.transitions.push((self.state, state, reason, wait));
            self.totals.opened += u64::from(state == State::Open);
        }
        (self.state, self.reason) = (state, reason);
        self.generation = Generation {
            started_at: self.now,
            probe_at: wait.map(|wait| self.now + wait),
            ..Generation::default()
        };
        for call in self.calls.values_mut() {
            call.is_stale = true;
        }
    }
}

fn is_rate_reached(rate: Option<RateSpec>, history: &History, now: Duration) -> bool {
    let Some(rate) = rate else { return false };
    let newest_first = history.iter().rev();
    let window: Vec<_> = match rate.window {
        Window::Calls(size) => newest_first.take(size as usize).collect(),
        Window::Time(duration) => newest_first
            .filter(|(time, _)| now - *time < duration)
            .collect(),
        other => panic!("the model does not know {other:?}"),
    };
    let failure_count = window.iter().filter(|(_, is_failure)| *is_failure).count();
    window.len() >= rate.minimum_calls as usize
        && failure_count * 4 >= window.len() * rate.quarters as usize
}
