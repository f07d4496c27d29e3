//! Unit tests of the state machine's crate-private inputs and effects.

use std::assert_matches;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Admission, AdmissionMode, CallId, Command, MAX_QUEUED_TRANSITIONS, StateMachine, WaiterId,
    WakeScope,
};
use crate::outcome::{Completion, Outcome};
use crate::settings::Settings;
use crate::telemetry::{Reason, State};
use crate::time::Timestamp;

const SECOND: Duration = Duration::from_secs(1);

fn build_machine(settings: Settings) -> StateMachine {
    StateMachine::new(Arc::new(settings), Timestamp::now())
}

fn build_half_open_machine() -> StateMachine {
    let mut machine = build_machine(Settings::default().wait(SECOND).probes(1));
    machine.apply_command(Command::Trip);
    advance_time(&mut machine, SECOND);
    machine.apply_elapsed_time();
    machine
}

fn advance_time(machine: &mut StateMachine, duration: Duration) {
    machine.set_time(machine.get_time() + duration);
}

#[track_caller]
fn admit_call(machine: &mut StateMachine) -> CallId {
    match machine.admit_call(AdmissionMode::FailFast) {
        Admission::Call(sequence) | Admission::Probe(sequence) => CallId::Timed { sequence },
        admission => panic!("expected an admitted call, got {admission:?}"),
    }
}

fn record_calls(machine: &mut StateMachine, outcome: Outcome, call_count: usize) {
    for _ in 0..call_count {
        let call = admit_call(machine);
        machine.complete_call(call, outcome.into());
    }
}

fn open_for_duration(machine: &mut StateMachine, reason: Reason, duration: Duration) {
    machine.apply_command(Command::Open { reason, duration });
}

#[test]
fn open_command_extends_but_never_shortens_open_duration() {
    let mut machine = build_machine(Settings::default());
    for (requested_secs, expected_secs) in [(10, 10), (5, 10), (20, 20)] {
        open_for_duration(&mut machine, Reason::Remote, SECOND * requested_secs);
        assert_eq!(machine.compute_probe_delay(), Some(SECOND * expected_secs));
    }
    assert_eq!(iter::from_fn(|| machine.pop_transition()).count(), 1);
}

#[test]
fn end_wait_command_keeps_deadline_of_backend_or_operator() {
    for (reason, expected) in [
        (Reason::Remote, None),
        (Reason::Outlier, None),
        (Reason::RetryAfter, Some(SECOND * 10)),
        (Reason::Tripped, Some(SECOND * 10)),
    ] {
        let mut machine = build_machine(Settings::default());
        open_for_duration(&mut machine, reason, SECOND * 10);
        open_for_duration(&mut machine, Reason::Remote, SECOND * 30);
        machine.apply_command(Command::EndWait);
        assert_eq!(machine.compute_probe_delay(), expected, "{reason:?}");
    }
}

#[test]
fn forced_state_ignores_commands_of_pool_and_coordinator() {
    for (command, expected) in [
        (Command::ForceOpen, State::Open),
        (Command::ForceClosed, State::Closed),
    ] {
        let mut machine = build_machine(Settings::default());
        machine.apply_command(command);
        open_for_duration(&mut machine, Reason::Remote, SECOND);
        machine.apply_command(Command::EndWait);
        assert_eq!(
            (machine.get_state(), machine.get_reason()),
            (expected, Reason::Forced)
        );
    }
}

#[test]
fn untimed_failure_counts_only_in_its_generation() {
    let mut machine = build_machine(Settings::default().consecutive_failures(1));
    let stale_generation = machine.compute_fast_path_state().get_generation();
    machine.apply_command(Command::Reset);
    let current_generation = machine.compute_fast_path_state().get_generation();
    for (generation, expected) in [
        (stale_generation, State::Closed),
        (current_generation, State::Open),
    ] {
        machine.complete_call(CallId::Untimed { generation }, Outcome::Failure.into());
        assert_eq!(machine.get_state(), expected);
    }
    assert_eq!(machine.get_totals().failed, 2);
}

#[test]
fn failure_disables_sampling_for_one_call_only() {
    let mut machine = build_machine(Settings::default());
    record_calls(&mut machine, Outcome::Success, 2000);
    let state = machine.compute_fast_path_state();
    let generation = state.get_generation();
    assert!(state.get_sampling_level() > 0);
    assert!(!state.can_skip(generation, &Outcome::Failure.into()));

    machine.complete_call(CallId::Untimed { generation }, Outcome::Failure.into());
    assert_eq!(machine.compute_fast_path_state().get_sampling_level(), 0);
    record_calls(&mut machine, Outcome::Success, 1);
    let state = machine.compute_fast_path_state();
    assert!(state.get_sampling_level() > 0);
    assert!(
        state.can_skip(generation, &Completion::Success)
            && state.can_skip(generation, &Outcome::Failure.into())
    );
}

#[test]
fn reserved_call_is_admitted_by_step_that_detects_stall() {
    for (mode, is_admitted) in [
        (AdmissionMode::Reserved(None), true),
        (AdmissionMode::FailFast, false),
    ] {
        let mut machine = build_machine(Settings::default());
        record_calls(&mut machine, Outcome::Success, 500);
        for _ in 0..50 {
            admit_call(&mut machine);
        }
        advance_time(&mut machine, SECOND * 2);
        assert_eq!(
            matches!(machine.admit_call(mode), Admission::Call(_)),
            is_admitted
        );
        assert_eq!(machine.get_reason(), Reason::Stalled);
    }
}

#[test]
fn lease_reserves_probe_slot_for_its_holder() {
    let mut machine = build_half_open_machine();
    machine.acquire_lease(WaiterId(1));
    for mode in [
        AdmissionMode::FailFast,
        AdmissionMode::Wait(Some(WaiterId(2))),
    ] {
        assert!(machine.check_admission(mode).is_err(), "{mode:?}");
    }
    assert_matches!(
        machine.admit_call(AdmissionMode::Reserved(Some(WaiterId(1)))),
        Admission::Probe(_)
    );
}

#[test]
fn lease_expires_even_if_renewed() {
    let mut machine = build_half_open_machine();
    let expires_at = machine.get_time() + SECOND;
    for _ in 0..2 {
        machine.acquire_lease(WaiterId(1));
        let denial = machine
            .check_admission(AdmissionMode::FailFast)
            .unwrap_err();
        assert_eq!(denial.retry_at, Some(expires_at));
        advance_time(&mut machine, SECOND / 2);
    }
    assert_matches!(
        machine.admit_call(AdmissionMode::FailFast),
        Admission::Probe(_)
    );
}

#[test]
fn freed_probe_slot_wakes_one_waiter_and_transition_wakes_all() {
    for (completion, expected) in [
        (Completion::Ignored, WakeScope::FirstWaiter),
        (Completion::Success, WakeScope::Everyone),
    ] {
        let mut machine = build_half_open_machine();
        let probe = admit_call(&mut machine);
        machine.take_wake_scope();
        machine.complete_call(probe, completion);
        assert!(machine.take_wake_scope() == expected, "{completion:?}");
    }
}

#[test]
fn transition_queue_discards_oldest_at_capacity() {
    let mut machine = build_machine(Settings::default());
    machine.apply_command(Command::Trip);
    for _ in 0..MAX_QUEUED_TRANSITIONS {
        machine.apply_command(Command::Reset);
        machine.apply_command(Command::Trip);
    }
    machine.apply_command(Command::ForceClosed);
    let transitions: Vec<_> = iter::from_fn(|| machine.pop_transition()).collect();
    assert_eq!(transitions.len(), MAX_QUEUED_TRANSITIONS);
    assert_eq!(transitions.last().unwrap().reason, Reason::Forced);
}
