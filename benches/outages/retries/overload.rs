//! A fleet of clients, each with its own breaker and budget, against a server whose capacity drops.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::StatusCode;
use tokio::time::{Instant, sleep_until};
use tower::Layer;
use tower_breaker::retry::RetryLayer;

use super::load::{
    AttemptLog, Client, SEED_COUNT, add_breaker, build_response, run_with_paused_clock,
    send_requests, sum_over_seeds,
};
use crate::arrivals::generate_poisson_arrivals;

// Rates are in requests per second.
const CAPACITY: f64 = 1000.0;
const DEGRADED_CAPACITY: f64 = 300.0;
const OFFERED_RATE: f64 = 700.0;
const DEGRADED_PERIOD: Range<f64> = 60.0..120.0;
const MEASURED_PERIOD: Range<f64> = DEGRADED_PERIOD.start..DEGRADED_PERIOD.end + 60.0;
/// The cost of a 503, relative to that of a success.
const REJECTION_COST: f64 = 0.1;

/// Each server's name, and the queue delay in seconds above which it responds with 503.
const SERVERS: [(&str, f64); 2] = [("unbounded queue", f64::INFINITY), ("load shedding", 0.1)];

pub fn print_report() {
    println!("\nRetries under overload: goodput, and attempts per request while degraded\n");
    println!(
        "{:<30}{:>12}{:>12}{:>18}",
        "", "no retries", "retries", "attempts/request"
    );
    let max_goodput = SEED_COUNT as f64
        * (DEGRADED_CAPACITY * (DEGRADED_PERIOD.end - DEGRADED_PERIOD.start)
            + OFFERED_RATE * (MEASURED_PERIOD.end - DEGRADED_PERIOD.end));
    for (name, max_queue_delay) in SERVERS {
        for client_count in [1, 20, 200] {
            let [[baseline, ..], [successes, attempts, requests]] =
                [false, true].map(|has_retries| {
                    sum_over_seeds(|seed| {
                        let run = count_results(max_queue_delay, client_count, has_retries, seed);
                        run_with_paused_clock(seed, run)
                    })
                });
            println!(
                "{:<30}{:>12.3}{:>12.3}{:>18.3}",
                format!("{name}, fleet of {client_count}"),
                baseline / max_goodput,
                successes / max_goodput,
                attempts / requests,
            );
        }
    }
}

/// Returns the number of successes in `MEASURED_PERIOD`, and of attempts and requests in
/// `DEGRADED_PERIOD`.
async fn count_results(
    max_queue_delay: f64,
    client_count: usize,
    has_retries: bool,
    seed: u64,
) -> [usize; 3] {
    let log = AttemptLog::default();
    let server = build_server(max_queue_delay, log.clone());
    let build_client = |_| match add_breaker(server.clone()) {
        client if has_retries => Client::new(RetryLayer::http().layer(client)),
        client => client,
    };
    let clients: Vec<_> = (0..client_count).map(build_client).collect();
    let arrival_times = generate_poisson_arrivals(OFFERED_RATE, seed);
    let arrival_times = arrival_times.take_while(|&time| time < MEASURED_PERIOD.end);
    let results = send_requests(&clients, arrival_times, seed).await;
    let successes = results.iter().filter(|result| result.is_success);
    [
        (successes.filter(|r| MEASURED_PERIOD.contains(&r.completed_at))).count(),
        log.count_attempts(DEGRADED_PERIOD),
        (results
            .iter()
            .filter(|r| DEGRADED_PERIOD.contains(&r.started_at)))
        .count(),
    ]
}

/// A first-in-first-out server that also serves requests whose clients have timed out.
fn build_server(max_queue_delay: f64, log: AttemptLog) -> Client {
    let (start, busy_until) = (Instant::now(), Arc::new(Mutex::new(0.0_f64)));
    Client::new(tower::service_fn(move |_| {
        let now = start.elapsed().as_secs_f64();
        log.record_attempt(now);
        let mut busy_until = busy_until.lock().unwrap();
        let dequeued_at = busy_until.max(now);
        let capacity = match DEGRADED_PERIOD.contains(&dequeued_at) {
            true => DEGRADED_CAPACITY,
            false => CAPACITY,
        };
        let (status, cost, responded_at) = if dequeued_at - now > max_queue_delay {
            (StatusCode::SERVICE_UNAVAILABLE, REJECTION_COST, now)
        } else {
            (StatusCode::OK, 1.0, dequeued_at + capacity.recip())
        };
        *busy_until = dequeued_at + cost / capacity;
        async move {
            sleep_until(start + Duration::from_secs_f64(responded_at)).await;
            Ok(build_response(status))
        }
    }))
}
