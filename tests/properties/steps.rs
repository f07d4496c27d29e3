//! The operations on a circuit, and random histories of them.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tower_breaker::{Circuit, Outcome, Permit, Totals};

use crate::settings_spec::{self, SettingsSpec, generate_duration};

pub const CONSUMER_COUNT: usize = 3;

#[derive(Clone, Debug)]
pub enum Step {
    /// Acquires a permit and holds it.
    StartCall,
    /// Completes one of the calls that are held.
    CompleteCall(Index, Completion),
    /// Acquires a permit and completes it immediately.
    Call(Completion),
    MarkDelivering(Index),
    Command(Command),
    Reconfigure(SettingsSpec),
    /// The circuit is not read until the next step.
    Advance(Duration),
    ObserveState,
    /// One of the services in waiting mode acts.
    Consumer(usize, ConsumerAction),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Completion {
    Success,
    Failure,
    RetryAfter(Duration),
    Ignored,
    Dropped,
}

#[derive(Clone, Copy, Debug)]
pub enum Command {
    ForceOpen,
    ForceClosed,
    Release,
    Reset,
    Trip,
    TripFor(Duration),
}

#[derive(Clone, Copy, Debug)]
pub enum ConsumerAction {
    PollReady,
    CallIfReady,
    DropService,
}

impl Completion {
    pub fn complete_permit(self, permit: Permit) {
        match self {
            Self::Success => permit.record(Outcome::Success),
            Self::Failure => permit.record(Outcome::Failure),
            Self::RetryAfter(wait) => permit.record_retry_after(wait),
            Self::Ignored => permit.record(Outcome::Ignored),
            Self::Dropped => drop(permit),
        }
    }

    /// A stream that is dropped after its first frame is a success.
    pub fn to_counted(self, is_streaming: bool) -> Self {
        match self {
            Self::Dropped if is_streaming => Self::Success,
            completion => completion,
        }
    }

    pub fn add_to_totals(self, totals: &mut Totals) {
        match self {
            Self::Success => totals.succeeded += 1,
            Self::Failure | Self::RetryAfter(_) => totals.failed += 1,
            Self::Ignored => totals.ignored += 1,
            Self::Dropped => totals.dropped += 1,
        }
    }
}

impl Command {
    pub fn apply_to(self, circuit: &Circuit) {
        match self {
            Self::ForceOpen => circuit.force_open(),
            Self::ForceClosed => circuit.force_closed(),
            Self::Release => circuit.release(),
            Self::Reset => circuit.reset(),
            Self::Trip => circuit.trip(),
            Self::TripFor(duration) => circuit.trip_for(duration),
        }
    }
}

/// Maps `index` into `items`, unless `items` is empty.
pub fn select_index<T>(index: Index, items: &[T]) -> Option<usize> {
    (!items.is_empty()).then(|| index.index(items.len()))
}

pub fn generate_completion() -> impl Strategy<Value = Completion> {
    prop_oneof![
        8 => Just(Completion::Success),
        4 => Just(Completion::Failure),
        1 => generate_duration(0..=200).prop_map(Completion::RetryAfter),
        1 => Just(Completion::Ignored),
        2 => Just(Completion::Dropped),
    ]
}

pub fn generate_command() -> impl Strategy<Value = Command> {
    // Forces are rare and releases common, or most of a history would pass in a forced state.
    prop_oneof![
        1 => select(&[Command::ForceOpen, Command::ForceClosed, Command::Reset]),
        3 => select(&[Command::Release, Command::Trip]),
        1 => generate_duration(0..=20).prop_map(Command::TripFor),
    ]
}

fn generate_step(
    spec: impl Strategy<Value = SettingsSpec> + 'static,
) -> impl Strategy<Value = Step> {
    prop_oneof![
        10 => Just(Step::StartCall),
        8 => (any::<Index>(), generate_completion()).prop_map(|(index, completion)| Step::CompleteCall(index, completion)),
        10 => generate_completion().prop_map(Step::Call),
        2 => any::<Index>().prop_map(Step::MarkDelivering),
        3 => generate_command().prop_map(Step::Command),
        1 => spec.prop_map(Step::Reconfigure),
        8 => generate_duration(1..=10).prop_map(Step::Advance),
        1 => generate_duration(90..=130).prop_map(Step::Advance),
        1 => Just(Step::ObserveState),
    ]
}

/// The slow-call settings and a probe failure rate stay fixed: it is unspecified how new ones treat
/// the calls so far.
pub fn generate_fixed_settings_history() -> impl Strategy<Value = (SettingsSpec, Vec<Step>)> {
    let constants = (
        settings_spec::generate_slow_call_spec(),
        settings_spec::generate_probe_rate(),
    );
    constants.prop_flat_map(|(slow, probe_rate)| {
        let generate_spec = || {
            settings_spec::generate_fixed_spec(slow)
                .prop_map(move |spec| spec.with_probe_rate(probe_rate))
        };
        (generate_spec(), vec(generate_step(generate_spec()), 0..120))
    })
}

pub fn generate_any_history() -> impl Strategy<Value = (SettingsSpec, Vec<Step>)> {
    let action = prop_oneof![3 => Just(ConsumerAction::PollReady), 3 => Just(ConsumerAction::CallIfReady), 1 => Just(ConsumerAction::DropService)];
    // The default rule trips only on runs of failures, which single steps seldom produce.
    let steps = prop_oneof![
        14 => generate_step(settings_spec::generate_any_spec()).prop_map(|step| vec![step]),
        4 => (0..CONSUMER_COUNT, action).prop_map(|(consumer_index, action)| vec![Step::Consumer(consumer_index, action)]),
        2 => (generate_completion(), 2..25usize).prop_map(|(completion, count)| vec![Step::Call(completion); count]),
    ];
    (
        settings_spec::generate_any_spec(),
        vec(steps, 0..120).prop_map(|steps| steps.concat()),
    )
}
