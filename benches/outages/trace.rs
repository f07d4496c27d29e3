//! Replays the arrival times of a recorded LLM request trace against a healthy backend.
//!
//! The CSV file has the header `TIMESTAMP,ContextTokens,GeneratedTokens`, and rows such as
//! `2023-11-16 18:17:03.97,4808,10` in ascending order, less than a day apart.

use std::fs;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use tower::BoxError;

use crate::availability::{print_headings, print_row};
use crate::call::{CallProfile, Latency};
use crate::candidates::Candidate;
use crate::replay::{GoodCalls, replay_calls};
use crate::simulation::map_in_parallel;

const FAILURE_RATIO: f64 = 0.02;
const BASE_LATENCY_SECS: f64 = 0.3;
const SECS_PER_TOKEN: f64 = 0.03;
const SECS_PER_DAY: f64 = 86_400.0;
const SEED_COUNT: u64 = 10;

struct TraceRequest {
    start: f64,
    latency: f64,
}

pub fn print_report(path: &str, candidates: &[Candidate]) -> Result<(), BoxError> {
    let requests = load_trace(path).map_err(|error| format!("{path}: {error}"))?;
    let percents = map_in_parallel(candidates, |candidate| {
        let mut good_calls = GoodCalls::default();
        for seed in 0..SEED_COUNT {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
            let calls = requests.iter().map(|request| {
                let profile = CallProfile {
                    failure_ratio: FAILURE_RATIO,
                    latency: Latency::Constant(request.latency),
                    ..CallProfile::DEFAULT
                };
                profile.sample_call(request.start, &[], &mut rng)
            });
            replay_calls(calls, candidate, seed, |call, decision| {
                good_calls.record_decision(call, decision);
            });
        }
        good_calls.compute_refused_percent()
    });

    println!("\nTrace {path}: percentage of good calls refused\n");
    print_headings(candidates);
    let failure_percent = FAILURE_RATIO * 100.0;
    let name = format!("{} requests, {failure_percent}% fail", requests.len());
    print_row(&name, percents);
    Ok(())
}

fn load_trace(path: &str) -> Result<Vec<TraceRequest>, BoxError> {
    let text = fs::read_to_string(path)?;
    let mut requests = Vec::new();
    let mut previous_row = None;
    let mut start = 0.0;
    for (line_number, line) in (1..).zip(text.lines()).skip(1) {
        let row = parse_row(line).ok_or_else(|| {
            format!("line {line_number} is not `YYYY-MM-DD HH:MM:SS.F,COUNT,COUNT`: {line:?}")
        })?;
        let previous = previous_row.replace(row).unwrap_or(row);
        if (row.date, row.secs_of_day) < (previous.date, previous.secs_of_day) {
            return Err(format!("line {line_number} is earlier than the previous line").into());
        }
        start += (row.secs_of_day - previous.secs_of_day).rem_euclid(SECS_PER_DAY);
        let latency = BASE_LATENCY_SECS + SECS_PER_TOKEN * f64::from(row.token_count);
        requests.push(TraceRequest { start, latency });
    }
    if requests.is_empty() {
        return Err("the file has no rows after its header".into());
    }
    Ok(requests)
}

#[derive(Clone, Copy)]
struct TraceRow<'a> {
    date: &'a str,
    secs_of_day: f64,
    token_count: u32,
}

fn parse_row(line: &str) -> Option<TraceRow<'_>> {
    let fields: Vec<_> = line.trim().split([' ', ':', ',']).collect();
    let [date, hours, minutes, secs, _, token_count] = fields[..] else {
        return None;
    };
    let parse_number = |field: &str| field.parse::<f64>().ok().filter(|n| n.is_finite());
    let minute_of_day = parse_number(hours)? * 60.0 + parse_number(minutes)?;
    Some(TraceRow {
        date,
        secs_of_day: minute_of_day * 60.0 + parse_number(secs)?,
        token_count: token_count.parse().ok()?,
    })
}
