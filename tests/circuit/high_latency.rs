//! Long polls, pauses and slow responses, which the default rule must not take for a hang.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, State};

use crate::load::{LoadGenerator, ScriptedResult};
use crate::mock_http::{HANG, ResponseScript, build_backend, send_request, send_requests};
use crate::support::{millis, secs};

#[tokio::test(start_paused = true)]
async fn circuit_stays_closed_when_callers_cancel_before_normal_latency() {
    for mut load in LoadGenerator::from_rates(&[0.05, 1.0, 20.0]) {
        let interval = load.compute_arrival_time(1);
        for _ in 0..100 {
            load.send_batch(1, interval, |_| ScriptedResult::Success(secs(20)));
        }
        load.complete_calls_until(Instant::now() + secs(20));
        load.generate_load(interval * 500, |_| ScriptedResult::Dropped(secs(2)));
        load.assert_never_opened();
    }
}

/// Runs 50 clients that repeat `poll` for 5 minutes, beside one quick call per second.
macro_rules! assert_long_polls_refuse_nothing {
    ($create_layer:expr, $poll:expr) => {
        for stagger in [Duration::ZERO, millis(20), millis(600)] {
            for warm_up_count in [0, 300] {
                let layer = $create_layer;
                let service = layer.layer(build_backend());
                send_requests(&service, ResponseScript::SUCCESS, warm_up_count, secs(1)).await;
                let pollers = join_all((0..50).map(async |index| {
                    sleep(stagger * index).await;
                    for _ in 0..10 {
                        send_request(service.clone(), $poll).await;
                    }
                }));
                tokio::join!(
                    pollers,
                    send_requests(&service, ResponseScript::SUCCESS, 300, secs(1))
                );
                let totals = layer.circuit().snapshot().totals;
                assert_eq!(
                    (totals.refused, totals.dropped),
                    (0, 500),
                    "stagger {stagger:?}, warm_up_count {warm_up_count}: {totals:?}"
                );
            }
        }
    };
}

#[tokio::test(start_paused = true)]
async fn dropped_long_polls_beside_quick_calls_cause_no_refusal() {
    let poll = ResponseScript {
        header_latency: HANG,
        ..ResponseScript::SUCCESS
    };
    assert_long_polls_refuse_nothing!(CircuitBreakerLayer::http(), poll);
}

#[cfg(feature = "tonic")]
#[tokio::test(start_paused = true)]
async fn silent_grpc_subscriptions_beside_quick_calls_cause_no_refusal() {
    let subscription = ResponseScript {
        frame_count: 0,
        end_delay: HANG,
        ..ResponseScript::SUCCESS
    };
    assert_long_polls_refuse_nothing!(CircuitBreakerLayer::grpc(), subscription);
}

#[tokio::test(start_paused = true)]
async fn backend_pause_under_two_seconds_causes_no_refusal() {
    for mut load in LoadGenerator::from_rates(&[5.0, 100.0, 2000.0]) {
        load.generate_successes(500);
        let resumes_at = Instant::now() + millis(1950);
        load.generate_load(millis(1950), |_| {
            ScriptedResult::Success(resumes_at - Instant::now() + millis(20))
        });
        load.generate_successes(500);
        load.assert_never_opened();
    }
}

#[tokio::test(start_paused = true)]
async fn fixed_worker_pool_is_never_refused_when_latency_rises() {
    for worker_count in [1, 8, 64, 500] {
        for latency_range in [30_000..=30_000, 25_000..=35_000] {
            fastrand::seed(1);
            let circuit = Circuit::default();
            let workers = (0..worker_count).map(async |index| {
                sleep(millis(index % 10)).await;
                for call_index in 0..40 {
                    let permit = circuit.try_acquire();
                    sleep(millis(if call_index < 30 {
                        10
                    } else {
                        fastrand::u64(latency_range.clone())
                    }))
                    .await;
                    if let Ok(permit) = permit {
                        permit.record(Outcome::Success);
                    }
                }
            });
            join_all(workers).await;
            let totals = circuit.snapshot().totals;
            assert_eq!(
                totals.refused, 0,
                "{worker_count} workers, {latency_range:?} ms: {totals:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn new_circuit_stays_closed_when_every_call_takes_forty_seconds() {
    for mut load in LoadGenerator::from_rates(&[0.2, 5.0, 50.0]) {
        load.generate_load(secs(180), |_| ScriptedResult::Success(secs(40)));
        load.assert_never_opened();
    }
}

#[tokio::test(start_paused = true)]
async fn long_polls_do_not_delay_recovery_from_brief_outage() {
    for (retry_delay, quick_interval) in [
        (millis(100), millis(100)),
        (secs(1), millis(100)),
        (millis(100), millis(500)),
    ] {
        fastrand::seed(1);
        let circuit = Circuit::default();
        let outage_start = Instant::now() + secs(100);
        let outage_end = outage_start + secs(1);
        let deadline = outage_end + secs(5);
        // The outage also ends the calls that are in flight when it starts.
        let run_client = async |offset, latency: Duration, interval, retry_delay| {
            sleep(offset).await;
            loop {
                let Ok(permit) = circuit.try_acquire() else {
                    sleep(retry_delay).await;
                    continue;
                };
                let now = Instant::now();
                if now < outage_end && now + latency >= outage_start {
                    sleep(outage_start - now + millis(1)).await;
                    permit.record(Outcome::Failure);
                    sleep(retry_delay).await;
                } else {
                    sleep(latency).await;
                    permit.record(Outcome::Success);
                    sleep(interval).await;
                }
            }
        };
        let pollers = join_all((0..200).map(|index| {
            run_client(
                millis(150 * index),
                secs(30),
                Duration::ZERO,
                retry_delay + millis(index % 10),
            )
        }));
        let quick_client = run_client(Duration::ZERO, millis(10), quick_interval, quick_interval);
        let snapshot = tokio::select! {
            _ = futures_util::future::join(pollers, quick_client) => unreachable!("the clients loop indefinitely"),
            snapshot = async { tokio::time::sleep_until(deadline).await; circuit.snapshot() } => snapshot,
        };
        assert!(snapshot.totals.opened > 0, "{snapshot:?}");
        assert_eq!(
            (snapshot.state, snapshot.ramping),
            (State::Closed, false),
            "retry_delay {retry_delay:?}, quick_interval {quick_interval:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn long_polls_cause_few_refusals_when_quick_calls_arrive_at_random() {
    for mut load in LoadGenerator::from_rates(&[1.0]) {
        load.generate_successes(300);
        let mut refused_counts = Vec::new();
        for _ in 0..40 {
            load.send_batch(50, Duration::ZERO, |_| ScriptedResult::Dropped(secs(30)));
            refused_counts.push(load.generate_successes(30).refused_count);
        }
        assert!(
            refused_counts.iter().sum::<u32>() < 24,
            "{refused_counts:?} of 1,200 at {load}"
        );
    }
}
