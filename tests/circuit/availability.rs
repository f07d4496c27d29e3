//! Workloads in which the backend keeps serving, so the default rule must keep admitting calls.

use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use tokio::time::{Instant, advance, sleep};
use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PendingRequestsDiscover};
use tower::{Layer, ServiceExt};
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, State};

use crate::admit_calls;
use crate::load::{
    LoadGenerator, ScriptedResult, SuccessCounts, assert_available, mix_with_successes,
};
use crate::mock_http::{
    CallResult, ResponseScript, build_backend, count_results, send_request, send_requests,
};
use crate::support::{fail_until_open, millis, record_outcomes, secs};

/// The share of successful calls that brief trips may refuse under a steady random workload.
const MAX_REFUSED_RATIO: f64 = 0.05;

#[tokio::test(start_paused = true)]
async fn circuit_stays_closed_when_small_share_of_batch_times_out() {
    for (batch_size, timeout_count) in [(1000, 20), (5000, 50)] {
        let stride = batch_size / timeout_count;
        // The index of the first timeout in admission order, and the distance between timeouts.
        for (start, step) in [(0, 1), (batch_size - timeout_count, 1), (0, stride)] {
            for timed_out in [
                ScriptedResult::Failure(secs(1)),
                ScriptedResult::Dropped(secs(1)),
                ScriptedResult::Failure(secs(30)),
                ScriptedResult::Dropped(secs(30)),
            ] {
                let mut load = LoadGenerator::new(1.0, 0);
                for _ in 0..3 {
                    for index in 0..batch_size {
                        let is_timeout = (start..start + timeout_count * step).contains(&index)
                            && (index - start) % step == 0;
                        let success = ScriptedResult::Success(millis(20 + index % 50));
                        load.offer_call(if is_timeout { timed_out } else { success });
                    }
                    load.complete_calls_until(Instant::now() + secs(31));
                }
                let opened = load.circuit.snapshot().totals.opened;
                assert_eq!(
                    opened, 0,
                    "batch_size {batch_size}, start {start}, step {step}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn steady_partial_failure_refuses_few_successful_calls() {
    for failure_ratio in [0.45, 0.6] {
        let workload = mix_with_successes(failure_ratio, ScriptedResult::Failure(millis(2)));
        for (rate, duration) in [(2.0, secs(1000)), (50.0, secs(60)), (1000.0, secs(30))] {
            assert_available(rate, duration, MAX_REFUSED_RATIO, workload);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn circuit_opens_when_ninety_percent_of_calls_fail() {
    for previous_ratio in [0.0, 0.45] {
        for mut load in LoadGenerator::from_rates(&[2.0, 50.0, 1000.0]) {
            let failure = ScriptedResult::Failure(millis(2));
            let duration = load.compute_arrival_time(2000);
            load.generate_load(duration, mix_with_successes(previous_ratio, failure));
            let opened_before = load.circuit.snapshot().totals.opened;
            load.generate_load(duration, mix_with_successes(0.9, failure));
            assert!(
                load.circuit.snapshot().totals.opened > opened_before,
                "{load}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn retries_of_permanently_failing_requests_refuse_few_successful_calls() {
    for interval in [millis(2), millis(20), millis(500)] {
        fastrand::seed(1);
        let circuit = Circuit::default();
        let mut rng = fastrand::Rng::with_seed(2);
        let outcomes: Vec<_> = (0..3000)
            .map(|_| {
                if rng.f64() < 0.2 {
                    Outcome::Failure
                } else {
                    Outcome::Success
                }
            })
            .collect();
        let requests = (0..).zip(&outcomes).map(async |(index, &outcome)| {
            sleep(interval * index).await;
            for _ in 0..if outcome == Outcome::Failure { 3 } else { 1 } {
                let Ok(permit) = circuit.try_acquire() else {
                    return outcome == Outcome::Success;
                };
                sleep(millis(10)).await;
                permit.record(outcome);
            }
            false
        });
        let counts = SuccessCounts {
            refused_count: join_all(requests).await.into_iter().map(u32::from).sum(),
            offered_count: outcomes
                .iter()
                .map(|&outcome| u32::from(outcome == Outcome::Success))
                .sum(),
        };
        counts.assert_refused_below(MAX_REFUSED_RATIO, format!("interval {interval:?}"));
    }
}

#[tokio::test(start_paused = true)]
async fn server_stays_closed_when_one_client_disconnects_repeatedly() {
    for warm_up_count in [0, 300] {
        let layer = CircuitBreakerLayer::http().respond_when_open();
        let service = layer.layer(build_backend());
        send_requests(&service, ResponseScript::SUCCESS, warm_up_count, millis(10)).await;
        let disconnect = ResponseScript {
            header_latency: secs(1),
            timeout: millis(300),
            ..ResponseScript::SUCCESS
        };
        let results = send_requests(&service, disconnect, 5, millis(300)).await;
        assert_eq!(results, [CallResult::TimedOut; 5]);
        assert_eq!(
            send_request(service, ResponseScript::SUCCESS).await,
            CallResult::Succeeded
        );
        assert_eq!(layer.circuit().snapshot().totals.opened, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn server_keeps_serving_when_one_client_causes_server_errors() {
    // The failing client spreads its 30 requests over each second, or sends them in one burst.
    for interval in [millis(33), millis(1), Duration::ZERO] {
        fastrand::seed(1);
        let service = CircuitBreakerLayer::http()
            .respond_when_open()
            .layer(build_backend());
        let bursts = join_all((0..30).map(async |second| {
            sleep(secs(second)).await;
            send_requests(&service, ResponseScript::FAILURE, 30, interval).await
        }));
        let (results, _) = tokio::join!(
            send_requests(&service, ResponseScript::SUCCESS, 3000, millis(10)),
            bursts
        );
        let success_count = count_results(&results, CallResult::Succeeded);
        assert!(
            success_count > 2850,
            "{success_count} of 3000, interval {interval:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn quick_responses_are_served_when_clients_drop_the_slow_half() {
    for mut load in LoadGenerator::from_rates(&[2.0, 50.0, 1000.0]) {
        let duration = load.compute_arrival_time(3000);
        let workload = |rng: &mut fastrand::Rng| {
            if rng.bool() {
                ScriptedResult::Success(millis(5))
            } else {
                ScriptedResult::Dropped(millis(300))
            }
        };
        let counts = load.generate_load(duration, workload);
        counts.assert_refused_below(MAX_REFUSED_RATIO, &load);
    }
}

#[tokio::test(start_paused = true)]
async fn layer_over_balancer_keeps_serving_when_one_of_three_endpoints_fails() {
    // The failing endpoint responds soonest, so the balancer sends it over a third of the calls.
    let scripts = [
        ResponseScript::FAILURE,
        ResponseScript {
            header_latency: millis(50),
            ..ResponseScript::SUCCESS
        },
    ];
    let endpoints = [0, 1, 1].map(|index| {
        build_backend().map_request(move |_: Request<ResponseScript>| Request::new(scripts[index]))
    });
    let discover =
        PendingRequestsDiscover::new(ServiceList::new(endpoints), CompleteOnResponse::default());
    let rng = tower::util::rng::HasherRng::with_hasher(std::hash::BuildHasherDefault::<
        std::hash::DefaultHasher,
    >::new());
    let balancer = Buffer::new(Balance::from_rng(discover, rng), 100);
    fastrand::seed(1);
    let layer = CircuitBreakerLayer::http();

    let baseline = send_requests(&balancer, ResponseScript::SUCCESS, 3000, millis(10)).await;
    let results = send_requests(
        &layer.layer(balancer),
        ResponseScript::SUCCESS,
        3000,
        millis(10),
    )
    .await;

    let [baseline_count, success_count] =
        [baseline, results].map(|results| count_results(&results, CallResult::Succeeded));
    assert!(baseline_count < 1500, "{baseline_count} of 3000");
    assert!(
        success_count * 100 > baseline_count * 95,
        "{success_count} against {baseline_count}"
    );
}

#[tokio::test(start_paused = true)]
async fn healthy_host_is_served_when_other_host_with_half_the_calls_fails() {
    // The other host refuses connections, or accepts them and never responds.
    for result in [
        ScriptedResult::Failure(millis(1)),
        ScriptedResult::Failure(secs(5)),
        ScriptedResult::Hang,
    ] {
        for mut load in LoadGenerator::from_rates(&[2.0, 50.0]) {
            load.generate_successes(300);
            let counts = load.generate_load(
                load.compute_arrival_time(3000),
                mix_with_successes(0.5, result),
            );
            counts.assert_refused_below(MAX_REFUSED_RATIO, &load);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn failures_expire_after_idle_hour() {
    let failures_to_open = fail_until_open(&Circuit::default());
    for idle_time in [Duration::from_hours(1), Duration::from_hours(24 * 7)] {
        let circuit = Circuit::default();
        record_outcomes(&circuit, Outcome::Failure, failures_to_open - 1);
        advance(idle_time).await;
        record_outcomes(&circuit, Outcome::Failure, 1);
        assert_eq!(circuit.state(), State::Closed, "{idle_time:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn open_circuit_admits_whole_batch_after_idle_hour() {
    let circuit = Circuit::default();
    fail_until_open(&circuit);
    advance(Duration::from_hours(1)).await;
    for permit in admit_calls(&circuit, 100) {
        permit.record(Outcome::Success);
    }
    assert_eq!(circuit.state(), State::Closed);
}
