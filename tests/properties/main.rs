//! Random histories of calls, results, drops, commands, new settings and time.
//!
//! The seed is fixed. To search further, set `PROPTEST_CASES` and `PROPTEST_RNG_SEED`.

mod consumer;
mod default_rule;
mod fixed_settings;
mod invariants;
mod jobs;
mod model;
mod recovery;
mod settings_spec;
mod steps;
#[path = "../support/mod.rs"]
mod support;

use std::sync::mpsc::{Receiver, channel};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_breaker::{Circuit, Transition};

use crate::fixed_settings::{CallRate, compare_with_model};
use crate::invariants::InvariantChecker;

fn build_seeded_config(case_count: u32) -> ProptestConfig {
    ProptestConfig {
        cases: case_count,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 20_000,
        ..ProptestConfig::default()
    }
}

/// Runs one case on a paused clock, with the same jitter each time.
fn run_case<T>(case: impl Future<Output = T>) -> T {
    fastrand::seed(1);
    let runtime = support::build_paused_runtime();
    runtime.block_on(tokio::task::unconstrained(case))
}

fn subscribe_to_transitions(circuit: &Circuit) -> Receiver<Transition> {
    let (sender, transitions) = channel();
    circuit.on_change(move |transition, _| drop(sender.send(transition.clone())));
    transitions
}

proptest! {
    #![proptest_config(build_seeded_config(1000))]

    #[test]
    fn explicit_rules_match_model_at_low_call_rate(
        (spec, steps) in steps::generate_fixed_settings_history(),
    ) {
        run_case(compare_with_model(spec, steps, CallRate::Low));
    }

    #[test]
    fn probe_limits_leases_totals_and_transitions_hold_under_any_settings(
        (spec, steps) in steps::generate_any_history(),
    ) {
        run_case(async { drop(InvariantChecker::from_steps(spec, steps).await) });
    }
}

proptest! {
    #![proptest_config(build_seeded_config(400))]

    #[test]
    fn healthy_backend_regains_all_traffic_after_any_history(
        (spec, steps) in steps::generate_any_history(),
        traffic in recovery::generate_traffic(),
    ) {
        run_case(async {
            let history = InvariantChecker::from_steps(spec, steps).await;
            recovery::assert_recovers(history, traffic).await;
        });
    }
}

proptest! {
    #![proptest_config(build_seeded_config(100))]

    #[test]
    fn explicit_rules_match_model_at_high_call_rate(
        (spec, steps) in steps::generate_fixed_settings_history(),
    ) {
        run_case(compare_with_model(spec, steps, CallRate::High));
    }

    #[test]
    fn healthy_backend_regains_all_traffic_from_concurrent_nested_and_cancelled_calls(
        workload in jobs::generate_workload(),
    ) {
        run_case(jobs::assert_recovers(workload));
    }
}

proptest! {
    #![proptest_config(build_seeded_config(30))]

    #[test]
    fn default_rule_keeps_exact_totals_and_bounded_memory_under_any_history(
        batches in default_rule::generate_history(),
    ) {
        default_rule::assert_exact_and_bounded(batches);
    }
}
