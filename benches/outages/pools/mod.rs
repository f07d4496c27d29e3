//! Outlier detection in a pool of endpoints, beside models of gRPC's and Envoy's.
//!
//! Every candidate runs under tower's `Balance` with `PendingRequests`.

mod scenarios;
mod simulation;
mod sweep_model;

use self::scenarios::{SLOW_ENDPOINTS, SUITE, Scenario, UNIFORM_POOLS, VARIATIONS};
use self::simulation::{Candidate, RunResult, run_scenario};
use self::sweep_model::SweepPolicy;
use crate::simulation::map_in_parallel;
use crate::statistics::{compute_geometric_mean, compute_mean};

/// A cell averages as many seeds as add up to this rate, from 1 to [`MAX_SEED_COUNT`].
const TOTAL_RATE_PER_CELL: f64 = 2000.0;
const MAX_SEED_COUNT: u64 = 20;

/// "Envoy+" is Envoy with `always_eject_one_host`, without which it ejects none of under 10 hosts.
#[rustfmt::skip]
const CANDIDATES: &[(&str, Candidate)] = &[
    ("no breaker", Candidate::NoBreaker),
    ("gRPC A50", Candidate::Model(SweepPolicy::Grpc)),
    ("Envoy", Candidate::Model(SweepPolicy::Envoy { always_eject_one_host: false })),
    ("Envoy+", Candidate::Model(SweepPolicy::Envoy { always_eject_one_host: true })),
    ("per_endpoint", Candidate::PerEndpoint),
    ("Pool", Candidate::Pool),
];

pub fn print_report() {
    for (title, scenarios) in [("suite", SUITE), ("variations", VARIATIONS)] {
        let title = format!("Pools, {title}: avoidable failures");
        let rows = print_table(&title, scenarios, |candidate, scenario, rate| {
            average_runs(candidate, scenario, rate, |run| {
                run.avoidable_failure_count as f64
            })
        });
        let scores = (0..CANDIDATES.len())
            .map(|index| compute_geometric_mean(rows.iter().map(|row| row[index] + 1.0)));
        print_row(
            "geometric mean of (failures + 1)",
            &scores.collect::<Vec<_>>(),
        );
    }

    let title = "Pools: p99 latency, as a multiple of a healthy pool's";
    print_table(title, SLOW_ENDPOINTS, |candidate, scenario, rate| {
        let healthy = Scenario {
            faulty_count: 0,
            ..scenario
        };
        average_runs(candidate, scenario, rate, |run| run.p99_latency)
            / average_runs(candidate, healthy, rate, |run| run.p99_latency)
    });

    let title = "Pools of equal endpoints: time ejected, in percent";
    print_table(title, UNIFORM_POOLS, |candidate, scenario, rate| {
        average_runs(candidate, scenario, rate, |run| 100.0 * run.ejected_ratio)
    });
}

fn average_runs(
    candidate: Candidate,
    scenario: Scenario,
    rate: f64,
    get_figure: impl Fn(RunResult) -> f64,
) -> f64 {
    let seed_count = ((TOTAL_RATE_PER_CELL / rate) as u64).clamp(1, MAX_SEED_COUNT);
    let runs = (0..seed_count).map(|seed| run_scenario(candidate, scenario, rate, seed));
    compute_mean(runs.map(get_figure))
}

/// Prints and returns one row for each scenario and rate, with one cell for each candidate.
fn print_table(
    title: &str,
    scenarios: &[Scenario],
    compute_cell: impl Fn(Candidate, Scenario, f64) -> f64 + Sync,
) -> Vec<Vec<f64>> {
    print!("\n{title}\n{:44}", "");
    for (name, _) in CANDIDATES {
        print!("{name:>13}");
    }
    println!();
    let mut rows = Vec::new();
    for &scenario in scenarios {
        for rate in scenario.rates {
            let row = map_in_parallel(CANDIDATES, |&(_, candidate)| {
                compute_cell(candidate, scenario, rate)
            });
            print_row(&format!("{}, {rate}/s", scenario.name), &row);
            rows.push(row);
        }
    }
    rows
}

fn print_row(label: &str, cells: &[f64]) {
    print!("{label:44}");
    for cell in cells {
        print!("{cell:>13.2}");
    }
    println!();
}
