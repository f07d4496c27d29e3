//! A total outage of the primary, with a healthy secondary.

use std::ops::Range;

use tower_breaker::retry::Failover;

use super::load::{
    Client, FailureMode, add_breaker, build_backend, run_with_paused_clock, send_requests,
    sum_over_seeds,
};
use crate::arrivals::generate_poisson_arrivals;

const OUTAGE: Range<f64> = 60.0..180.0;
/// Starts 30 s after the outage ends.
const RECOVERED_PERIOD: Range<f64> = 210.0..240.0;

pub fn print_report() {
    println!("\nFailover: the primary is down for 120 s\n");
    println!(
        "{:<26}{:>12}{:>18}{:>26}",
        "", "succeeded", "sent to primary", "sent to primary, 30 s on"
    );
    for (name, mode) in [
        ("503", FailureMode::Status503),
        ("timeout", FailureMode::Hang),
    ] {
        for rate in [1.0, 20.0, 400.0] {
            let [
                requests,
                successes,
                attempts,
                later_requests,
                later_attempts,
            ] = sum_over_seeds(|seed| run_with_paused_clock(seed, count_results(mode, rate, seed)));
            println!(
                "{:<26}{:>11.2}%{:>17.2}%{:>25.2}%",
                format!("{name}, {rate}/s"),
                100.0 * successes / requests,
                100.0 * attempts / requests,
                100.0 * later_attempts / later_requests,
            );
        }
    }
}

/// Returns the numbers of requests, successes and primary attempts in `OUTAGE`, and then of
/// requests and primary attempts in `RECOVERED_PERIOD`.
async fn count_results(mode: FailureMode, rate: f64, seed: u64) -> [usize; 5] {
    let (primary, log) = build_backend(mode, |time| OUTAGE.contains(&time).into(), seed);
    let (secondary, _) = build_backend(mode, |_| 0.0, seed);
    let client = Client::new(Failover::http([primary, secondary].map(add_breaker)));
    let arrival_times = generate_poisson_arrivals(rate, seed);
    let arrival_times = arrival_times.take_while(|&time| time < RECOVERED_PERIOD.end);
    let results = send_requests(&[client], arrival_times, seed).await;
    let select_results =
        |period: Range<f64>| (results.iter()).filter(move |r| period.contains(&r.started_at));
    [
        select_results(OUTAGE).count(),
        select_results(OUTAGE).filter(|r| r.is_success).count(),
        log.count_attempts(OUTAGE),
        select_results(RECOVERED_PERIOD).count(),
        log.count_attempts(RECOVERED_PERIOD),
    ]
}
