//! Applies the same steps to a circuit and the model, and compares them after each.

use std::sync::mpsc::Receiver;

use tower_breaker::{Circuit, Permit, State, Transition};

use crate::model::Model;
use crate::settings_spec::SettingsSpec;
use crate::steps::{Completion, Step, select_index};
use crate::subscribe_to_transitions;

/// A permit with its id in the model. One that only a dry run admitted has none.
type Held = (Permit, Option<usize>);

/// A circuit times 1,000 calls per second, and admits most further calls without its lock.
const SATURATING_CALL_COUNT: usize = 1_200;

#[derive(Clone, Copy, PartialEq)]
pub enum CallRate {
    Low,
    /// Ignored calls exhaust the sampler's budget after each transition and each advance of time.
    High,
}

pub async fn compare_with_model(spec: SettingsSpec, steps: Vec<Step>, call_rate: CallRate) {
    let circuit = spec.build_settings().build().unwrap();
    let transitions = subscribe_to_transitions(&circuit);
    let mut model = Model::new(spec);
    let mut held: Vec<Held> = Vec::new();
    let mut saturated_at = None;

    for step in steps {
        if let Step::Advance(duration) = step {
            tokio::time::advance(duration).await;
            model.now += duration;
            continue;
        }
        model.apply_elapsed_time();
        let epoch = Some((model.now, model.state, model.reason, model.totals.opened));
        if call_rate == CallRate::High && model.state != State::HalfOpen && saturated_at != epoch {
            saturated_at = epoch;
            for _ in 0..SATURATING_CALL_COUNT {
                complete_call(
                    start_call(&circuit, &mut model),
                    Completion::Ignored,
                    &mut model,
                );
            }
            assert_consistent(&circuit, &transitions, &mut model);
        }
        match step {
            Step::StartCall => held.extend(start_call(&circuit, &mut model)),
            Step::Call(completion) => {
                complete_call(start_call(&circuit, &mut model), completion, &mut model)
            }
            Step::CompleteCall(index, completion) => {
                let call = select_index(index, &held).map(|index| held.remove(index));
                complete_call(call, completion, &mut model);
            }
            Step::MarkDelivering(index) => {
                if let Some((permit, id)) = select_index(index, &held).map(|index| &mut held[index])
                {
                    permit.mark_delivering();
                    id.inspect(|&id| model.mark_delivering(id));
                }
            }
            Step::Command(command) => {
                command.apply_to(&circuit);
                model.apply_command(command);
            }
            Step::Reconfigure(spec) => {
                circuit.reconfigure(spec.build_settings()).unwrap();
                model.apply_spec(spec);
            }
            Step::ObserveState => assert_eq!(circuit.state(), model.state),
            Step::Advance(_) | Step::Consumer(..) => unreachable!(),
        }
        model.apply_elapsed_time();
        assert_consistent(&circuit, &transitions, &mut model);
    }
}

fn assert_consistent(circuit: &Circuit, transitions: &Receiver<Transition>, model: &mut Model) {
    let snapshot = circuit.snapshot();
    assert_eq!(
        (
            snapshot.state,
            snapshot.reason,
            snapshot.next_probe_in,
            snapshot.totals
        ),
        (
            model.state,
            model.reason,
            model.get_probe_delay(),
            model.totals
        )
    );

    assert_eq!(snapshot.in_flight, model.calls.len() as u64);
    let received = transitions.try_iter().map(|transition| {
        (
            transition.from,
            transition.to,
            transition.reason,
            transition.next_probe_in,
        )
    });
    assert_eq!(
        received.collect::<Vec<_>>(),
        std::mem::take(&mut model.transitions)
    );
}

fn start_call(circuit: &Circuit, model: &mut Model) -> Option<Held> {
    let (permit, id) = (circuit.try_acquire(), model.start_call());
    assert_eq!(
        permit.is_ok(),
        id.is_some() || model.spec.dry_run,
        "admitted"
    );
    if let Err(refusal) = &permit {
        assert_eq!(refusal.retry_after(), model.get_probe_delay());
    }
    Some((permit.ok()?, id))
}

fn complete_call(call: Option<Held>, completion: Completion, model: &mut Model) {
    if let Some((permit, id)) = call {
        completion.complete_permit(permit);
        id.inspect(|&id| model.complete_call(id, completion));
    }
}
