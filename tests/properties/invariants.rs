//! A circuit under any settings, with the invariants that must hold after every step.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use tokio::time::Instant;
use tower_breaker::{Circuit, Permit, State, Totals, Transition};

use crate::consumer::{Consumer, SentCall};
use crate::settings_spec::SettingsSpec;
use crate::steps::{CONSUMER_COUNT, Completion, ConsumerAction, Step, select_index};
use crate::subscribe_to_transitions;
use crate::support::secs;

const LEASE_DURATION: Duration = secs(1);

pub struct InvariantChecker {
    pub circuit: Circuit,
    pub spec: SettingsSpec,
    pub consumers: [Consumer; CONSUMER_COUNT],
    /// When each consumer's `poll_ready` last returned `Ready`, and in which generation.
    leases: [Option<(Instant, usize)>; CONSUMER_COUNT],
    held_calls: Vec<HeldCall>,
    totals: Totals,
    transitions: Receiver<Transition>,
    dispatched_state: State,
    /// The number of transitions so far.
    generation: usize,
    /// The calls that have succeeded or begun to stream since the circuit last opened.
    success_count: usize,
    burst_eligibility: BurstEligibility,
    last_attempt_at: Instant,
}

/// Adaptive probes exceed their limit only in a burst, which needs a cause.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BurstEligibility {
    None,
    /// A call was denied while half-open. A dropped probe, a reopening or time may now cause a burst.
    Denied,
    Eligible,
}

pub enum Call {
    Permit(Permit),
    Sent(SentCall),
}

struct HeldCall {
    call: Call,
    /// `false` if only a dry run admitted it.
    is_counted: bool,
    is_streaming: bool,
    generation: usize,
    started_at: Instant,
    slot_expires_at: Instant,
}

impl Call {
    /// Returns the actual completion, since a service cannot ignore a result.
    pub fn complete_call(self, completion: Completion) -> Completion {
        match (self, completion) {
            (Self::Permit(permit), _) => completion.complete_permit(permit),
            (Self::Sent(_), Completion::Ignored | Completion::Dropped) => {
                return Completion::Dropped;
            }
            (Self::Sent(sent), _) => sent.send_response(completion == Completion::Success),
        }
        completion
    }
}

impl InvariantChecker {
    /// Applies `steps` to a new circuit. Calls that they leave in flight stay in flight.
    pub async fn from_steps(spec: SettingsSpec, steps: Vec<Step>) -> Self {
        let circuit = spec.build_settings().build().unwrap();
        let mut checker = Self {
            spec,
            consumers: std::array::from_fn(|_| Consumer::new(&circuit)),
            leases: [None; CONSUMER_COUNT],
            held_calls: Vec::new(),
            burst_eligibility: BurstEligibility::None,
            last_attempt_at: Instant::now(),
            totals: Totals::default(),
            transitions: subscribe_to_transitions(&circuit),
            dispatched_state: State::Closed,
            generation: 0,
            success_count: 0,
            circuit,
        };
        for step in steps {
            checker.apply_step(step).await;
        }
        checker
    }

    async fn apply_step(&mut self, step: Step) {
        match step {
            Step::Advance(duration) => {
                tokio::time::advance(duration).await;
                if self.last_attempt_at.elapsed() >= secs(60) {
                    self.burst_eligibility = BurstEligibility::Eligible;
                }
                return self.allow_burst_if_denied();
            }
            Step::ObserveState => {}
            Step::StartCall => _ = self.start_call(),
            Step::Call(completion) => {
                if self.start_call() {
                    self.complete_call(self.held_calls.len() - 1, completion);
                }
            }
            Step::CompleteCall(index, completion) => {
                select_index(index, &self.held_calls)
                    .inspect(|&call_index| self.complete_call(call_index, completion));
            }
            Step::MarkDelivering(index) => {
                select_index(index, &self.held_calls)
                    .inspect(|&call_index| self.mark_delivering(call_index));
            }
            Step::Command(command) => command.apply_to(&self.circuit),
            Step::Reconfigure(spec) => {
                self.circuit.reconfigure(spec.build_settings()).unwrap();
                self.spec = spec;
                // New settings may remove a leased slot.
                self.leases
                    .iter_mut()
                    .flatten()
                    .for_each(|(_, generation)| *generation = usize::MAX);
            }
            Step::Consumer(consumer_index, action) => self.run_consumer(consumer_index, action),
        }
        self.check_transitions();
        self.check_totals();
    }

    fn start_call(&mut self) -> bool {
        let permit = self.circuit.try_acquire();
        self.record_attempt(permit.ok().map(Call::Permit))
    }

    fn run_consumer(&mut self, consumer_index: usize, action: ConsumerAction) {
        // A closed circuit's `poll_ready` reads no clock, so apply the elapsed time first.
        self.check_transitions();
        let lease = self.leases[consumer_index].take();
        match (action, lease) {
            (ConsumerAction::DropService, _) => {
                self.consumers[consumer_index] = Consumer::new(&self.circuit)
            }
            (ConsumerAction::CallIfReady, Some((since, generation))) => {
                let sent = self.consumers[consumer_index].start_call();
                let was_sent = self.record_attempt(sent.map(Call::Sent));
                let may_refuse = since.elapsed() >= LEASE_DURATION || generation != self.generation;
                assert!(was_sent || may_refuse, "a ready consumer was refused");
            }
            _ => {
                let is_ready = self.consumers[consumer_index].poll_ready();
                self.check_transitions();
                let may_be_ready = self.dispatched_state != State::Open || self.spec.dry_run;
                assert!(!is_ready || may_be_ready, "ready while open");
                if !is_ready {
                    self.record_denial();
                }
                // A repeated poll does not extend a lease.
                let running_lease = lease.filter(|&(since, generation)| {
                    since.elapsed() < LEASE_DURATION && generation == self.generation
                });
                self.leases[consumer_index] =
                    is_ready.then(|| running_lease.unwrap_or((Instant::now(), self.generation)));
            }
        }
    }

    /// Records the result of an attempt, and returns whether the call was sent.
    fn record_attempt(&mut self, call: Option<Call>) -> bool {
        self.check_transitions();
        self.last_attempt_at = Instant::now();
        let Some(call) = call else {
            self.record_denial();
            assert!(!self.spec.dry_run, "a dry run refused a call");
            self.totals.refused += 1;
            return false;
        };
        let is_counted =
            !self.spec.dry_run || self.circuit.snapshot().totals.refused == self.totals.refused;
        self.totals.refused += u64::from(!is_counted);
        self.held_calls.push(HeldCall {
            call,
            is_counted,
            is_streaming: false,
            generation: self.generation,
            started_at: Instant::now(),
            slot_expires_at: Instant::now() + self.spec.get_min_slot_duration(),
        });
        if is_counted {
            self.check_admission();
        } else {
            self.record_denial();
        }
        true
    }

    fn mark_delivering(&mut self, call_index: usize) {
        let held_call = &mut self.held_calls[call_index];
        if let Call::Permit(permit) = &mut held_call.call {
            permit.mark_delivering();
            held_call.is_streaming = true;
            self.success_count += 1;
        }
    }

    fn complete_call(&mut self, call_index: usize, completion: Completion) {
        let held_call = self.held_calls.remove(call_index);
        let completion = held_call
            .call
            .complete_call(completion)
            .to_counted(held_call.is_streaming);
        if completion == Completion::Dropped {
            self.allow_burst_if_denied();
        }
        if held_call.is_counted {
            completion.add_to_totals(&mut self.totals);
            self.success_count += usize::from(completion == Completion::Success);
        }
    }

    fn record_denial(&mut self) {
        if self.dispatched_state == State::HalfOpen {
            self.burst_eligibility = self.burst_eligibility.max(BurstEligibility::Denied);
        }
    }

    fn allow_burst_if_denied(&mut self) {
        if self.burst_eligibility == BurstEligibility::Denied {
            self.burst_eligibility = BurstEligibility::Eligible;
        }
    }

    fn check_admission(&mut self) {
        assert_ne!(
            self.dispatched_state,
            State::Open,
            "an open circuit admitted a call"
        );
        if self.dispatched_state == State::HalfOpen {
            let probe_count = self.held_calls.iter().filter(|held_call| {
                held_call.is_counted
                    && !held_call.is_streaming
                    && held_call.generation == self.generation
                    && Instant::now() < held_call.slot_expires_at
            });
            let (probe_count, limit) = (probe_count.count(), self.spec.get_probe_limit());
            let adaptive_limit = match self.burst_eligibility {
                BurstEligibility::Eligible => usize::MAX,
                _ => 1 + 3 * self.success_count,
            };
            assert!(
                probe_count <= limit.unwrap_or(adaptive_limit),
                "{probe_count} probes in flight"
            );
        }
    }

    fn check_transitions(&mut self) {
        let state = self.circuit.state();
        while let Ok(transition) = self.transitions.try_recv() {
            assert_eq!(
                transition.from, self.dispatched_state,
                "a gap in the transitions"
            );
            assert_ne!(transition.from, transition.to);
            self.dispatched_state = transition.to;
            self.totals.opened += u64::from(transition.to == State::Open);
            self.generation += 1;
            if transition.to == State::Open {
                self.success_count = 0;
                self.allow_burst_if_denied();
            }
        }
        assert_eq!(
            state, self.dispatched_state,
            "a state change without a transition"
        );
        // A probe that has become slow holds no slot.
        for held_call in &mut self.held_calls {
            if self
                .spec
                .get_slow_call_limit()
                .is_some_and(|limit| held_call.started_at.elapsed() > limit)
            {
                held_call.slot_expires_at = held_call.started_at;
            }
        }
    }

    fn check_totals(&mut self) {
        let snapshot = self.circuit.snapshot();
        // Only the reference model knows which calls are slow.
        self.totals.slow = snapshot.totals.slow;
        assert_eq!(snapshot.totals, self.totals);
        let in_flight = self
            .held_calls
            .iter()
            .filter(|held_call| held_call.is_counted);
        assert_eq!(snapshot.in_flight, in_flight.count() as u64);
    }
}
