//! The percentage of good calls that a breaker refuses while the backend keeps serving.

use crate::candidates::{Candidate, Role, TOWER_BREAKER_SERVER, print_scores};
use crate::replay::{GoodCalls, replay_calls};
use crate::simulation::map_in_parallel;
use crate::statistics::compute_mean;
use crate::workloads::{Side, Workload, list_workloads};

// A workload is repeated with new seeds until it reaches one of these limits.
const MAX_CALL_COUNT: usize = 150_000;
const MAX_RUN_COUNT: u64 = 20;

pub fn print_report(candidates: &[Candidate]) {
    let workloads: Vec<_> = (0..).zip(list_workloads()).collect();
    let rows = map_in_parallel(&workloads, |(index, workload)| {
        measure_refused_percents(workload, index * MAX_RUN_COUNT, candidates)
    });
    let get_column = |index: usize| rows.iter().map(move |row| row[index]);

    println!("\nAvailability: percentage of good calls refused\n");
    print_headings(candidates);
    for ((_, workload), row) in workloads.iter().zip(&rows) {
        print_row(&workload.name, row.iter().copied());
    }
    let indices = || 0..candidates.len();
    print_row("mean", indices().map(|i| compute_mean(get_column(i))));
    print_row(
        "worst",
        indices().map(|i| get_column(i).fold(0.0, f64::max)),
    );

    println!("\nAvailability: mean percentage of good calls refused\n");
    print_scores(candidates, |index| compute_mean(get_column(index)));
}

/// Returns one percentage for each of `candidates`.
fn measure_refused_percents(
    workload: &Workload,
    first_seed: u64,
    candidates: &[Candidate],
) -> Vec<f64> {
    let mut counts: Vec<_> = candidates.iter().map(|_| GoodCalls::default()).collect();
    let mut call_count = 0;
    for seed in first_seed..first_seed + MAX_RUN_COUNT {
        let calls = workload.generate_calls(seed);
        for (candidate, good_calls) in candidates.iter().zip(&mut counts) {
            let candidate = match (candidate.role, workload.side) {
                (Role::Subject, Side::Server) => &TOWER_BREAKER_SERVER,
                _ => candidate,
            };
            replay_calls(calls.iter().copied(), candidate, seed, |call, decision| {
                if call.start >= workload.scoring_start {
                    good_calls.record_decision(call, decision);
                }
            });
        }
        call_count += calls.len();
        if call_count >= MAX_CALL_COUNT {
            break;
        }
    }
    let percents = counts.iter().map(GoodCalls::compute_refused_percent);
    percents.collect()
}

pub fn print_headings(candidates: &[Candidate]) {
    print!("{:<46}", "");
    for candidate in candidates {
        print!("{:>15}", candidate.name);
    }
    println!();
}

pub fn print_row(name: &str, percents: impl IntoIterator<Item = f64>) {
    print!("{name:<46}");
    for percent in percents {
        print!("{percent:>14.2}%");
    }
    println!();
}
