//! A circuit that occurs twice in one stack, or in one job, still recovers.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use http::{Request, Response, StatusCode};
use tokio::time::{Instant, sleep, timeout};
use tower::buffer::Buffer;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer, Settings, State};

use crate::support::{fail_until_open, millis, secs};

type Stack = BoxCloneSyncService<Request<()>, Response<()>, BoxError>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Refusing,
    Waiting,
    Responding,
}

const MODES: [Mode; 3] = [Mode::Refusing, Mode::Waiting, Mode::Responding];

/// What carries a request from the outer breaker to the inner one.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Transport {
    Direct,
    Buffer,
    Task,
    /// A task that does other work for this long before its call.
    DelayedTask(Duration),
}

/// What happens to the inner breaker's errors before they cross the transport.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ErrorMapping {
    Unchanged,
    ToString,
    ToBadGateway,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Scenario {
    outer: Mode,
    transport: Transport,
    mapping: ErrorMapping,
    inner: Mode,
    caller_count: usize,
}

fn build_response(status: StatusCode) -> Response<()> {
    Response::builder().status(status).body(()).unwrap()
}

fn build_backend(is_down: Arc<AtomicBool>) -> Stack {
    Stack::new(service_fn(move |_| {
        let status = if is_down.load(Ordering::Relaxed) {
            StatusCode::INTERNAL_SERVER_ERROR
        } else {
            StatusCode::OK
        };
        async move {
            sleep(millis(10)).await;
            Ok(build_response(status))
        }
    }))
}

/// Calls `inner` as a server's handler would, and maps any error to a 502.
fn build_handler(
    inner: Stack,
) -> impl Service<Request<()>, Response = Response<()>, Error = Infallible, Future: Send> + Clone {
    service_fn(move |request| {
        let call = inner.clone().oneshot(request);
        async {
            Ok(call
                .await
                .unwrap_or_else(|_| build_response(StatusCode::BAD_GATEWAY)))
        }
    })
}

fn wrap_with_breaker(mode: Mode, circuit: &Circuit, inner: Stack) -> Stack {
    let layer = CircuitBreakerLayer::http().with_circuit(circuit.clone());
    match mode {
        Mode::Refusing => Stack::new(layer.layer(inner)),
        Mode::Waiting => Stack::new(layer.wait_when_open().layer(inner)),
        Mode::Responding => Stack::new(
            layer
                .respond_when_open()
                .layer(build_handler(inner))
                .map_err(Into::into),
        ),
    }
}

impl Scenario {
    fn build_stack(self, circuit: &Circuit, backend: Stack) -> Stack {
        let stack = wrap_with_breaker(self.inner, circuit, backend);
        let stack = match self.mapping {
            ErrorMapping::Unchanged => stack,
            ErrorMapping::ToString => Stack::new(stack.map_err(|error| error.to_string().into())),
            ErrorMapping::ToBadGateway => Stack::new(build_handler(stack).map_err(Into::into)),
        };
        let stack = match self.transport {
            Transport::Direct => stack,
            Transport::Buffer => Stack::new(Buffer::new(stack, 64)),
            Transport::Task => Stack::new(service_fn(move |request| {
                let call = tokio::spawn(stack.clone().oneshot(request));
                async { call.await? }
            })),
            Transport::DelayedTask(delay) => Stack::new(service_fn(move |request| {
                let call = stack.clone().oneshot(request);
                let task = tokio::spawn(sleep(delay).then(|()| call));
                async { task.await? }
            })),
        };
        wrap_with_breaker(self.outer, circuit, stack)
    }

    /// Whether all calls succeed `recovery_time` after the end of a 20 s outage.
    async fn is_recoverable(
        self,
        settings: Settings,
        call_timeout: Duration,
        recovery_time: Duration,
    ) -> bool {
        fastrand::seed(1);
        let circuit = settings.build().unwrap();
        let is_down = Arc::new(AtomicBool::new(true));
        let stack = self.build_stack(&circuit, build_backend(is_down.clone()));
        let run_for = |duration| run_callers(&stack, self.caller_count, duration, call_timeout);

        run_for(secs(20)).await;
        assert!(
            circuit.snapshot().totals.opened > 0,
            "{self:?} never opened"
        );
        is_down.store(false, Ordering::Relaxed);
        run_for(recovery_time).await;
        run_for(secs(5)).await && circuit.state() == State::Closed
    }
}

/// Runs `caller_count` sequential callers for `duration`, and returns whether every call succeeded.
async fn run_callers(
    stack: &Stack,
    caller_count: usize,
    duration: Duration,
    call_timeout: Duration,
) -> bool {
    let deadline = Instant::now() + duration;
    let run_caller = async |_| {
        let mut has_only_successes = true;
        while Instant::now() < deadline {
            let result = timeout(call_timeout, stack.clone().oneshot(Request::new(()))).await;
            has_only_successes &=
                matches!(result, Ok(Ok(response)) if response.status().is_success());
            sleep(millis(500)).await;
        }
        has_only_successes
    };
    !join_all((0..caller_count).map(run_caller))
        .await
        .contains(&false)
}

fn list_scenarios() -> Vec<Scenario> {
    use ErrorMapping::{ToBadGateway, ToString, Unchanged};
    let mut scenarios = Vec::new();
    for transport in [Transport::Direct, Transport::Buffer, Transport::Task] {
        for mapping in [Unchanged, ToString, ToBadGateway] {
            for (outer, inner) in MODES
                .into_iter()
                .flat_map(|outer| MODES.map(|inner| (outer, inner)))
            {
                scenarios.extend([1, 8].map(|caller_count| Scenario {
                    outer,
                    transport,
                    mapping,
                    inner,
                    caller_count,
                }));
            }
        }
    }
    scenarios
}

async fn assert_scenarios_recover(
    settings: Settings,
    call_timeout: Duration,
    filter: fn(&Scenario) -> bool,
) {
    let mut unrecovered = Vec::new();
    for scenario in list_scenarios().into_iter().filter(filter) {
        if !scenario
            .is_recoverable(settings.clone(), call_timeout, secs(60))
            .await
        {
            unrecovered.push(format!("{scenario:?}"));
        }
    }
    assert!(
        unrecovered.is_empty(),
        "not recovered:\n{}",
        unrecovered.join("\n")
    );
}

#[tokio::test(start_paused = true)]
async fn reentrant_circuit_recovers_in_every_stack_with_short_call_timeout() {
    assert_scenarios_recover(Circuit::builder(), secs(1), |_| true).await;
}

#[tokio::test(start_paused = true)]
async fn reentrant_circuit_recovers_in_every_stack_with_long_call_timeout() {
    assert_scenarios_recover(Circuit::builder(), secs(600), |_| true).await;
}

#[tokio::test(start_paused = true)]
async fn reentrant_circuit_recovers_in_every_stack_under_explicit_rule() {
    assert_scenarios_recover(Circuit::builder().consecutive_failures(5), secs(1), |_| {
        true
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn reentrant_circuit_recovers_when_inner_call_is_delayed_and_refusal_is_hidden() {
    // A delay above `min_stall_duration` resembles a hang, in which bursts are 2 minutes apart.
    for (delay, recovery_time) in [
        (millis(50), secs(60)),
        (millis(400), secs(60)),
        (secs(3), secs(300)),
    ] {
        for caller_count in [1, 8] {
            let scenario = Scenario {
                outer: Mode::Refusing,
                transport: Transport::DelayedTask(delay),
                mapping: ErrorMapping::ToString,
                inner: Mode::Refusing,
                caller_count,
            };
            assert!(
                scenario
                    .is_recoverable(Circuit::builder(), secs(10), recovery_time)
                    .await,
                "{scenario:?}"
            );
        }
    }
}

/// An explicit `probes` is exact, so the outer breaker must be able to observe the inner one's denial.
#[tokio::test(start_paused = true)]
async fn reentrant_circuit_recovers_with_one_probe_when_denial_is_observable() {
    let is_observable =
        |scenario: &Scenario| match (scenario.transport, scenario.mapping, scenario.inner) {
            (Transport::Direct, ..) => true,
            (Transport::DelayedTask(_), ..) | (_, _, Mode::Waiting) => false,
            (Transport::Buffer, ..) | (_, _, Mode::Responding) => true,
            (Transport::Task, mapping, Mode::Refusing) => {
                mapping == ErrorMapping::Unchanged && scenario.outer != Mode::Responding
            }
        };
    assert_scenarios_recover(Circuit::builder().probes(1), secs(1), is_observable).await;
}

#[tokio::test(start_paused = true)]
async fn buffered_waiter_recovers_with_one_probe_when_call_timeout_exceeds_probe_timeout() {
    let is_buffered_waiter = |scenario: &Scenario| {
        (scenario.transport, scenario.mapping, scenario.inner)
            == (Transport::Buffer, ErrorMapping::Unchanged, Mode::Waiting)
            && scenario.outer != Mode::Waiting
    };
    assert_scenarios_recover(Circuit::builder().probes(1), secs(60), is_buffered_waiter).await;
}

#[tokio::test(start_paused = true)]
async fn circuit_closes_within_30_seconds_when_refusals_cancel_concurrent_probes() {
    for call_count in [2, 20] {
        for job_interval in [millis(10), millis(100), secs(1)] {
            for outage_duration in [secs(25), secs(600)] {
                fastrand::seed(1);
                let (circuit, is_down) = (Circuit::default(), Arc::new(AtomicBool::new(true)));
                let stack =
                    wrap_with_breaker(Mode::Refusing, &circuit, build_backend(is_down.clone()));
                let run_jobs = async |duration| {
                    let (deadline, mut has_only_successes) = (Instant::now() + duration, true);
                    while Instant::now() < deadline {
                        let calls =
                            (0..call_count).map(|_| stack.clone().oneshot(Request::new(())));
                        has_only_successes &= try_join_all(calls).await.is_ok();
                        sleep(job_interval).await;
                    }
                    has_only_successes
                };
                let scenario =
                    format!("{call_count} calls every {job_interval:?} after {outage_duration:?}");

                assert!(!run_jobs(outage_duration).await, "never opened: {scenario}");
                is_down.store(false, Ordering::Relaxed);
                run_jobs(secs(30)).await;
                assert_eq!(circuit.state(), State::Closed, "{scenario}");
                assert!(run_jobs(secs(5)).await, "{scenario}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn inner_fallback_responses_do_not_count_as_successes() {
    let circuit = Circuit::default();
    let [primary, fallback] = [true, false].map(|is_down| build_backend(Arc::new(is_down.into())));
    let inner_layer = CircuitBreakerLayer::http().with_circuit(circuit.clone());
    let inner = Stack::new(inner_layer.fallback(fallback).layer(primary));
    let stack = wrap_with_breaker(Mode::Refusing, &circuit, inner);
    fail_until_open(&circuit);

    run_callers(&stack, 1, secs(60), secs(1)).await;
    assert_eq!(circuit.snapshot().totals.succeeded, 0);
}

#[tokio::test(start_paused = true)]
async fn refusal_by_other_circuit_adds_no_probe_slot() {
    let (circuit, other) = (Circuit::default(), Circuit::default());
    other.force_open();
    circuit.force_open();
    circuit.release();
    let inner = wrap_with_breaker(Mode::Refusing, &other, build_backend(Arc::default()));
    let stack = wrap_with_breaker(Mode::Refusing, &circuit, inner);
    assert!(stack.oneshot(Request::new(())).await.is_err());

    let _probe = circuit.try_acquire().unwrap();
    assert!(circuit.try_acquire().is_err());
}
