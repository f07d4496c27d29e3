//! Compares the decisions of the default circuit with models of other breakers' defaults.
//!
//! `cargo bench --all-features --bench outages` drives the real layer on a paused clock with seeded
//! traffic, so its results are reproducible. Arguments after `--` select what runs:
//!
//! - `incidents`, `hangs`, `slow`, `availability`, `overload`, `noise`, `probes`, `pools`,
//!   `retries`, `fleets`: only these parts.
//! - `ours`: omit the other breakers.
//! - A path that ends in `.csv`: replay that request trace. `trace.rs` gives the format.
//! - `plot`: regenerate `docs/outage.svg`.

mod arrivals;
mod availability;
mod call;
mod candidates;
mod client;
#[cfg(feature = "distributed")]
mod fleets;
mod incidents;
mod model;
mod noise;
mod overload;
mod plot;
#[cfg(feature = "pool")]
mod pools;
mod probe_traffic;
mod replay;
#[cfg(feature = "retry")]
mod retries;
mod scenarios;
mod simulation;
mod statistics;
mod trace;
mod traffic;
mod workloads;

use std::env;

use tower::BoxError;

use crate::candidates::{Candidate, HYSTRIX_WITH_TIMEOUT};
use crate::incidents::Metric::{PeakInFlight, WrongDecisions};
use crate::scenarios::{HANGS, HELD_OUT, SLOW_PERIODS, TUNING};

const DEFAULT_PARTS: &[&str] = &[
    "incidents",
    "hangs",
    "slow",
    "availability",
    "overload",
    "noise",
    "probes",
    #[cfg(feature = "pool")]
    "pools",
    #[cfg(feature = "retry")]
    "retries",
    #[cfg(feature = "distributed")]
    "fleets",
];

fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let has_argument = |expected| arguments.iter().any(|argument| argument == expected);
    // `cargo test --all-targets` also runs this target, unoptimised and without the flag.
    if !has_argument("--bench") {
        return Ok(());
    }

    let mut candidates = vec![candidates::TOWER_BREAKER];
    if !has_argument("ours") {
        candidates.extend(candidates::OTHERS);
    }
    let mut parts: Vec<&str> = arguments.iter().map(String::as_str).collect();
    parts.retain(|&part| part != "ours" && !part.starts_with('-'));
    if parts.is_empty() {
        parts.extend(DEFAULT_PARTS);
    }
    parts
        .iter()
        .try_for_each(|part| run_part(part, &candidates))
}

fn run_part(part: &str, candidates: &[Candidate]) -> Result<(), BoxError> {
    // The suites with slow calls also show what a breaker's own timeout gains and loses.
    let mut latency_candidates = candidates.to_vec();
    if candidates.len() > 1 {
        latency_candidates.push(HYSTRIX_WITH_TIMEOUT);
    }
    match part {
        "incidents" => {
            incidents::print_report(&TUNING, &[WrongDecisions], candidates);
            incidents::print_report(&HELD_OUT, &[WrongDecisions], candidates);
        }
        "hangs" => {
            incidents::print_report(&HANGS, &[WrongDecisions, PeakInFlight], &latency_candidates);
        }
        "slow" => incidents::print_report(&SLOW_PERIODS, &[WrongDecisions], &latency_candidates),
        "availability" => availability::print_report(candidates),
        "overload" => overload::print_report(candidates),
        "noise" => noise::print_report(),
        "probes" => probe_traffic::print_report(),
        #[cfg(feature = "pool")]
        "pools" => pools::print_report(),
        #[cfg(feature = "retry")]
        "retries" => retries::print_report(),
        #[cfg(feature = "distributed")]
        "fleets" => fleets::print_report(),
        "plot" => plot::draw_plot(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/outage.svg"))?,
        path if path.ends_with(".csv") => trace::print_report(path, candidates)?,
        _ => {
            let names = DEFAULT_PARTS.join(", ");
            return Err(
                format!("`{part}` is not a .csv path or one of {names}, plot, ours").into(),
            );
        }
    }
    Ok(())
}
