//! The time that a breaker adds to a call: compared with the peers, and on each other code path.
//!
//! ```sh
//! cargo bench --manifest-path benches/overhead/Cargo.toml --bench calls            # every row
//! cargo bench --manifest-path benches/overhead/Cargo.toml --bench calls -- keyed   # matching rows
//! ```
//!
//! Criterion filters rows by a regular expression and decides how long each runs, so its options
//! apply. One iteration takes a short sample of each candidate, so that noise affects all equally.
//! Criterion's own output is the total time of a row's last candidate, which is always this crate.
//! The final tables give medians, minus the bare service's.

mod backend;
mod comparisons;
mod direct_calls;
mod loads;
mod paths;
mod peers;
mod pools;
mod report;
mod reporting;
mod retries;
mod row;
mod sampling;
mod traffic;
mod web_paths;

use std::time::Duration;

use criterion::{Criterion, SamplingMode};

use crate::row::{Row, RowResult};
use crate::sampling::Candidate;

fn main() {
    // Waiting mode and seatbelt's clock need a runtime context. The runtime is never driven.
    let runtime = backend::build_runtime();
    let _context = runtime.enter();
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(10)
        .nresamples(2_000)
        .configure_from_args();

    let comparison_results = measure_rows(&mut criterion, "peers", comparisons::build_rows());
    let path_rows = [
        paths::build_rows(),
        web_paths::build_rows(),
        direct_calls::build_rows(),
        reporting::build_rows(),
        pools::build_rows(),
        retries::build_rows(),
    ];
    let path_results = measure_rows(&mut criterion, "paths", path_rows.into_iter().flatten());
    report::print_paths(&path_results);
    report::print_comparisons(&comparison_results);
}

fn measure_rows(
    criterion: &mut Criterion,
    group_name: &str,
    rows: impl IntoIterator<Item = Row>,
) -> Vec<RowResult> {
    let mut group = criterion.benchmark_group(group_name);
    group.sampling_mode(SamplingMode::Flat);
    let mut results = Vec::new();
    for row in rows {
        let mut candidates = None;
        group.bench_function(row.name, |bencher| {
            let candidates = candidates.get_or_insert_with(&row.build_candidates);
            bencher.iter_custom(|round_count| {
                let nanos: f64 = (0..round_count).map(|_| run_round(candidates)).sum();
                Duration::from_secs_f64(nanos / 1e9)
            });
        });
        results.extend(candidates.map(|candidates| RowResult {
            name: row.name,
            peer: row.peer,
            series: candidates.into_iter().map(|c| c.series).collect(),
        }));
    }
    results
}

/// Samples each of `candidates` once, and returns the last one's nanoseconds per step.
fn run_round(candidates: &mut [Candidate]) -> f64 {
    let mut nanos_per_step = 0.0;
    for candidate in candidates {
        nanos_per_step = candidate.record_sample();
    }
    nanos_per_step
}
