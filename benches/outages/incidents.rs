//! Scores breakers on a suite of incidents, by wrong decisions and by peak calls in flight.

use crate::candidates::{Candidate, find_best_peer, print_scores};
use crate::replay::{WrongDecisions, replay_calls};
use crate::scenarios::Suite;
use crate::simulation::map_in_parallel;
use crate::statistics::compute_geometric_mean;
use crate::traffic::{Incident, Load, Traffic};

/// One incident at one rate.
struct Cell {
    incident: Incident,
    load: Load,
    first_seed: u64,
}

/// The means of one candidate's runs in one cell.
struct CellResult {
    wrong_decisions: WrongDecisions,
    peak_in_flight: f64,
}

impl Cell {
    fn measure_candidate(&self, candidate: &Candidate) -> CellResult {
        let mut totals = WrongDecisions::default();
        let mut peak_sum = 0;
        for seed in self.first_seed..self.first_seed + self.load.seed_count {
            let traffic = Traffic::from_incident(self.incident, self.load.rate, seed);
            let calls = traffic.generate_calls();
            peak_sum += replay_calls(calls, candidate, seed, |call, decision| {
                totals.record_decision(call, decision);
            });
        }
        let run_count = self.load.seed_count as f64;
        CellResult {
            wrong_decisions: WrongDecisions {
                failed_count: totals.failed_count / run_count,
                refused_count: totals.refused_count / run_count,
            },
            peak_in_flight: peak_sum as f64 / run_count,
        }
    }
}

/// A quantity that is summarised over the cells of a suite.
#[derive(Clone, Copy)]
pub enum Metric {
    WrongDecisions,
    PeakInFlight,
}

impl Metric {
    fn get_label(self) -> &'static str {
        match self {
            Self::WrongDecisions => "wrong decisions + 1",
            Self::PeakInFlight => "peak calls in flight",
        }
    }

    fn get_value(self, result: &CellResult) -> f64 {
        match self {
            Self::WrongDecisions => result.wrong_decisions.sum_counts() + 1.0,
            Self::PeakInFlight => result.peak_in_flight,
        }
    }
}

pub fn print_report(suite: &Suite, metrics: &[Metric], candidates: &[Candidate]) {
    let cells = list_cells(suite);
    let rows: Vec<Vec<CellResult>> = map_in_parallel(&cells, |cell| {
        let results = candidates.iter().map(|c| cell.measure_candidate(c));
        results.collect()
    });

    println!(
        "\n{}: failing calls sent, good calls refused and peak calls in flight, per run\n",
        suite.name
    );
    let headings = format!("{:>10}{:>10}{:>10}", "failed", "refused", "in flight");
    print!("{:<16}{:>8}{headings}", "", "calls/s");
    if candidates.len() > 1 {
        print!("   {:<14}{headings}", "best peer");
    }
    println!();
    for (cell, row) in cells.iter().zip(&rows) {
        print_row(cell, row, candidates);
    }
    for metric in metrics {
        let label = metric.get_label();
        println!("\n{}: geometric mean of {label}\n", suite.name);
        print_scores(candidates, |index| {
            compute_geometric_mean(rows.iter().map(|row| metric.get_value(&row[index])))
        });
    }
}

fn list_cells(suite: &Suite) -> Vec<Cell> {
    let mut cells = Vec::new();
    let mut first_seed = suite.first_seed;
    for &incident in suite.incidents {
        for &load in incident.loads {
            cells.push(Cell {
                incident,
                load,
                first_seed,
            });
            first_seed += load.seed_count;
        }
    }
    cells
}

fn print_row(cell: &Cell, row: &[CellResult], candidates: &[Candidate]) {
    let format_columns = |result: &CellResult| {
        let WrongDecisions {
            failed_count,
            refused_count,
        } = result.wrong_decisions;
        let peak_in_flight = result.peak_in_flight;
        format!("{failed_count:>10.1}{refused_count:>10.1}{peak_in_flight:>10.0}")
    };
    let get_cost = |index: usize| row[index].wrong_decisions.sum_counts();
    let (name, rate) = (cell.incident.name, cell.load.rate);
    print!("{name:<16}{rate:>8}{}", format_columns(&row[0]));
    if let Some(peer_index) = find_best_peer(candidates, get_cost) {
        let peer_name = candidates[peer_index].name;
        print!("   {peer_name:<14}{}", format_columns(&row[peer_index]));
        if get_cost(peer_index) < get_cost(0) {
            print!("   peer is better");
        }
    }
    println!();
}
