//! A fleet of retrying clients, each with its own breaker, and a server whose capacity degrades.
//!
//! The server's queue is unbounded and it also processes requests that have timed out. Once the
//! queueing delay exceeds the timeout, all of its work is wasted until the clients back off.

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::arrivals::generate_poisson_arrivals;
use crate::call::ScriptedResult;
use crate::candidates::{Candidate, Role};
use crate::client::{Client, InFlightCall};
use crate::simulation::{Timeline, map_in_parallel, run_simulation};
use crate::statistics::compute_mean;

// Capacities and rates are in calls per second.
const CAPACITY: f64 = 1000.0;
const OFFERED_RATE: f64 = 700.0;
const MAX_ATTEMPTS: u32 = 3;
const WARM_UP_SECS: f64 = 60.0;
const RECOVERY_PERIOD_SECS: f64 = 60.0;
const SEED_COUNT: u64 = 5;

struct Case {
    client_count: usize,
    degraded_capacity: f64,
    degraded_secs: f64,
    timeout_secs: f64,
}

const BASE_CASE: Case = Case {
    client_count: 20,
    degraded_capacity: 300.0,
    degraded_secs: 60.0,
    timeout_secs: 1.0,
};

#[rustfmt::skip]
const CASES: [Case; 5] = [
    Case { client_count: 1, ..BASE_CASE },
    BASE_CASE,
    Case { client_count: 200, ..BASE_CASE },
    Case { degraded_capacity: 500.0, degraded_secs: 240.0, ..BASE_CASE },
    Case { timeout_secs: 10.0, ..BASE_CASE },
];

/// The mean covers this many of the first cases, which have the same timeout.
const AVERAGED_CASE_COUNT: usize = 4;

pub fn print_report(candidates: &[Candidate]) {
    let columns: Vec<Vec<f64>> = map_in_parallel(&CASES, |case| {
        let measure_mean = |candidate| {
            compute_mean((0..SEED_COUNT).map(|seed| measure_goodput(case, candidate, seed)))
        };
        candidates.iter().map(measure_mean).collect()
    });

    println!("\nOverload: responses within the timeout, as a ratio of the maximum possible\n");
    let print_heading = |name, summary, get_value: fn(&Case) -> f64| {
        let cells = CASES.iter().map(|case| get_value(case).to_string());
        println!("{}", format_row(name, cells.collect(), summary));
    };
    print_heading("clients", "", |case| case.client_count as f64);
    print_heading("capacity, calls/s", "", |case| case.degraded_capacity);
    print_heading("degraded for, s", "", |case| case.degraded_secs);
    print_heading("timeout, s", "mean", |case| case.timeout_secs);

    for (index, candidate) in candidates.iter().enumerate() {
        let goodputs = columns.iter().map(|column| column[index]);
        let mean = compute_mean(goodputs.clone().take(AVERAGED_CASE_COUNT));
        let cells = goodputs.map(|goodput| format!("{goodput:.3}")).collect();
        let row = format_row(candidate.name, cells, &format!("{mean:.3}"));
        let better_count = columns.iter().filter(|c| c[index] > c[0]).count();
        if candidate.role == Role::Peer && better_count > 0 {
            println!(
                "{row}   peer is better in {better_count} of {}",
                CASES.len()
            );
        } else {
            println!("{row}");
        }
    }
}

/// Formats one of `cells` for each case, with `summary` after the averaged cases.
fn format_row(name: &str, mut cells: Vec<String>, summary: &str) -> String {
    cells.insert(AVERAGED_CASE_COUNT, summary.to_owned());
    let cells: String = cells.iter().map(|cell| format!("{cell:>8}")).collect();
    format!("{name:<18}{cells}")
}

fn measure_goodput(case: &Case, candidate: &Candidate, seed: u64) -> f64 {
    let degraded_period = WARM_UP_SECS..WARM_UP_SECS + case.degraded_secs;
    let end = degraded_period.end + RECOVERY_PERIOD_SECS;
    let success_count = run_simulation::<Attempt, _>(seed, |timeline| {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let clients = (0..case.client_count).map(|_| (candidate.build_client)());
        let mut fleet = Fleet {
            clients: clients.collect(),
            timeout_secs: case.timeout_secs,
            server: Server {
                degraded_period,
                degraded_capacity: case.degraded_capacity,
                busy_until: 0.0,
            },
        };
        let mut success_count = 0;
        let arrivals = generate_poisson_arrivals(OFFERED_RATE, rng.random());
        for arrival in arrivals.take_while(|&time| time < end) {
            while let Some(attempt) = timeline.pop_event_before(arrival) {
                success_count +=
                    u32::from(attempt.is_success && timeline.get_time() >= WARM_UP_SECS);
                fleet.complete_attempt(attempt, timeline);
            }
            let client_index = rng.random_range(0..case.client_count);
            fleet.start_attempt(client_index, MAX_ATTEMPTS - 1, timeline);
        }
        success_count
    });
    let max_success_count =
        case.degraded_capacity * case.degraded_secs + OFFERED_RATE * RECOVERY_PERIOD_SECS;
    f64::from(success_count) / max_success_count
}

struct Server {
    degraded_period: Range<f64>,
    degraded_capacity: f64,
    busy_until: f64,
}

impl Server {
    /// Returns the time of the response to a request that is enqueued at `now`.
    fn compute_response_time(&self, now: f64) -> f64 {
        let start = now.max(self.busy_until);
        if self.degraded_period.contains(&start) {
            start + self.degraded_capacity.recip()
        } else {
            start + CAPACITY.recip()
        }
    }
}

struct Fleet {
    clients: Vec<Client>,
    timeout_secs: f64,
    server: Server,
}

struct Attempt {
    in_flight_call: InFlightCall,
    is_success: bool,
    client_index: usize,
    retry_count: u32,
}

impl Fleet {
    fn start_attempt(
        &mut self,
        client_index: usize,
        retry_count: u32,
        timeline: &mut Timeline<Attempt>,
    ) {
        let response_time = self.server.compute_response_time(timeline.get_time());
        let deadline = timeline.get_time() + self.timeout_secs;
        let is_success = response_time <= deadline;
        let result = if is_success {
            ScriptedResult::Success
        } else {
            ScriptedResult::Failure
        };
        // A refusal is never retried.
        if let Some(in_flight_call) = self.clients[client_index].send_call(result) {
            self.server.busy_until = response_time;
            let attempt = Attempt {
                in_flight_call,
                is_success,
                client_index,
                retry_count,
            };
            timeline.schedule_event(response_time.min(deadline), attempt);
        }
    }

    /// Completes `attempt`, and retries it if it timed out.
    fn complete_attempt(&mut self, attempt: Attempt, timeline: &mut Timeline<Attempt>) {
        attempt.in_flight_call.complete_call();
        if !attempt.is_success && attempt.retry_count > 0 {
            self.start_attempt(attempt.client_index, attempt.retry_count - 1, timeline);
        }
    }
}
