//! The percentage of good calls that the default circuit refuses at a constant failure ratio.

use crate::call::CallProfile;
use crate::candidates::TOWER_BREAKER;
use crate::replay::{GoodCalls, replay_calls};
use crate::scenarios::OUTAGE;
use crate::simulation::map_in_parallel;
use crate::traffic::{Incident, Traffic};

const RATES: [f64; 6] = [0.5, 1.0, 20.0, 400.0, 5_000.0, 50_000.0];
const FAILURE_RATIO: f64 = 0.25;
const CONSTANT_FAILURES: Incident = Incident {
    profile: CallProfile {
        failure_ratio: FAILURE_RATIO,
        ..CallProfile::DEFAULT
    },
    episode_count: 0,
    ..OUTAGE
};

// False trips are rare, so a run needs many calls, and enough time for several waits.
const MIN_CALL_COUNT: f64 = 500_000.0;
const MIN_DURATION_SECS: f64 = 60.0;
const SEED_COUNT: u64 = 2;

pub fn print_report() {
    let rows = map_in_parallel(&RATES, |&rate| {
        let mut good_calls = GoodCalls::default();
        for run_index in 0..SEED_COUNT {
            // With one seed for all rates, each would get the same sequence of failures.
            let seed = rate.to_bits() + run_index;
            let traffic = Traffic {
                period: 0.0..MIN_DURATION_SECS.max(MIN_CALL_COUNT / rate),
                ..Traffic::from_incident(CONSTANT_FAILURES, rate, seed)
            };
            let calls = traffic.generate_calls();
            replay_calls(calls, &TOWER_BREAKER, seed, |call, decision| {
                good_calls.record_decision(call, decision);
            });
        }
        good_calls
    });

    let failure_percent = FAILURE_RATIO * 100.0;
    println!("\nNoise: a constant {failure_percent}% of calls fail\n");
    println!("{:>8}{:>12}{:>10}", "calls/s", "good calls", "refused");
    for (rate, good_calls) in RATES.iter().zip(rows) {
        let percent = good_calls.compute_refused_percent();
        println!("{rate:>8}{:>12}{percent:>9.3}%", good_calls.offered_count);
    }
}
