//! Checks the simulated overload of the `outages` benchmark against real sockets and real time.
//!
//! `cargo bench --bench overload` reduces the capacity of two loopback servers for the same period.
//! One is called through the layer and one without it. The workers sleep, so both can run
//! concurrently without competing for the CPU.

mod client;
mod server;

use std::env;
use std::ops::Range;
use std::time::Duration;

use futures_util::future::try_join;
use tokio::runtime;
use tokio::time::Instant;
use tower::BoxError;

use crate::client::{CallResult, OFFERED_RATE, send_calls};
use crate::server::{CAPACITY, DEGRADED_CAPACITY, Server};

const WARM_UP_PERIOD: Duration = Duration::from_secs(5);
const DEGRADED_PERIOD: Duration = Duration::from_secs(20);
const RECOVERY_PERIOD: Duration = Duration::from_secs(20);

fn main() -> Result<(), BoxError> {
    // `cargo test --all-targets` also runs this target, unoptimised and without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    println!(
        "{OFFERED_RATE} calls per second to a server whose capacity falls from {CAPACITY} to \
         {DEGRADED_CAPACITY} for {DEGRADED_PERIOD:?}.\nResults cover that period and the next \
         {RECOVERY_PERIOD:?}.\n"
    );

    let degraded_start = Instant::now() + WARM_UP_PERIOD;
    let degraded_period = degraded_start..degraded_start + DEGRADED_PERIOD;
    let end = degraded_period.end + RECOVERY_PERIOD;
    let baseline_server = Server::new(degraded_period.clone())?;
    let breaker_server = Server::new(degraded_period.clone())?;
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let results = runtime.block_on(try_join(
        send_calls(baseline_server.address, false, end),
        send_calls(breaker_server.address, true, end),
    ));
    baseline_server.stop_runtime();
    breaker_server.stop_runtime();
    let (baseline_results, breaker_results) = results?;

    println!("              succeeded   refused timed out  degraded  recovery   goodput");
    print_row("no breaker", &baseline_results, &degraded_period);
    print_row("tower-breaker", &breaker_results, &degraded_period);
    println!("\nGoodput is responses within the timeout, as a ratio of the maximum possible.");
    Ok(())
}

fn print_row(name: &str, results: &[(Instant, CallResult)], degraded_period: &Range<Instant>) {
    let count_results = |expected: CallResult, period: &Range<Instant>| {
        let is_match = |(time, result): &&(_, _)| *result == expected && period.contains(time);
        results.iter().filter(is_match).count() as f64
    };
    let recovery_period = degraded_period.end..degraded_period.end + RECOVERY_PERIOD;
    let [success_count, refusal_count, timeout_count] = [
        CallResult::Success,
        CallResult::Refused,
        CallResult::TimedOut,
    ]
    .map(|result| count_results(result, &(degraded_period.start..recovery_period.end)));

    let max_degraded_count = f64::from(DEGRADED_CAPACITY) * DEGRADED_PERIOD.as_secs_f64();
    let max_recovery_count = f64::from(OFFERED_RATE) * RECOVERY_PERIOD.as_secs_f64();
    let degraded_goodput = count_results(CallResult::Success, degraded_period) / max_degraded_count;
    let recovery_goodput =
        count_results(CallResult::Success, &recovery_period) / max_recovery_count;
    let goodput = success_count / (max_degraded_count + max_recovery_count);
    println!(
        "{name:<13}{success_count:>10}{refusal_count:>10}{timeout_count:>10}\
         {degraded_goodput:>10.3}{recovery_goodput:>10.3}{goodput:>10.3}"
    );
}
