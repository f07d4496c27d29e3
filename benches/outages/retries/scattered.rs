//! A backend that fails 10% of attempts at random.

use tower::Layer;
use tower_breaker::retry::RetryLayer;

use super::load::{
    Client, FailureMode, add_breaker, build_backend, run_with_paused_clock, send_requests,
    sum_over_seeds,
};
use crate::arrivals::Arrivals;

const FAILURE_RATIO: f64 = 0.1;
const REQUEST_COUNT: usize = 10_000;
const BATCHES: Arrivals = Arrivals::Batches {
    size: 2000,
    interval_secs: 60.0,
};

#[rustfmt::skip]
const CASES: [(&str, Arrivals, FailureMode); 6] = [
    ("503, 1/s", Arrivals::Poisson(1.0), FailureMode::Status503),
    ("503, 20/s", Arrivals::Poisson(20.0), FailureMode::Status503),
    ("503, 400/s", Arrivals::Poisson(400.0), FailureMode::Status503),
    ("503, batches of 2000", BATCHES, FailureMode::Status503),
    ("timeout, 400/s", Arrivals::Poisson(400.0), FailureMode::Hang),
    ("timeout, batches of 2000", BATCHES, FailureMode::Hang),
];

pub fn print_report() {
    println!("\nRetries: 10% of attempts fail at random\n");
    println!(
        "{:<26}{:>12}{:>12}{:>18}",
        "", "no retries", "retries", "attempts/request"
    );
    for (name, arrivals, mode) in CASES {
        let [[baseline, ..], [successes, attempts, requests]] = [false, true].map(|has_retries| {
            sum_over_seeds(|seed| {
                run_with_paused_clock(seed, count_results(arrivals, mode, has_retries, seed))
            })
        });
        println!(
            "{name:<26}{:>11.2}%{:>11.2}%{:>18.3}",
            100.0 * baseline / requests,
            100.0 * successes / requests,
            attempts / requests,
        );
    }
}

/// Returns the numbers of successful requests, attempts and requests.
async fn count_results(
    arrivals: Arrivals,
    mode: FailureMode,
    has_retries: bool,
    seed: u64,
) -> [usize; 3] {
    let (backend, log) = build_backend(mode, |_| FAILURE_RATIO, seed);
    let mut client = add_breaker(backend);
    if has_retries {
        client = Client::new(RetryLayer::http().layer(client));
    }
    let arrival_times = arrivals.generate_times(seed).take(REQUEST_COUNT);
    let results = send_requests(&[client], arrival_times, seed).await;
    [
        results.iter().filter(|result| result.is_success).count(),
        log.count_attempts(0.0..f64::INFINITY),
        results.len(),
    ]
}
