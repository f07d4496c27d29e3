//! Jobs of several calls through one circuit, in which one refusal cancels or fails the other calls.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_breaker::classify::Errors;
use tower_breaker::{Circuit, CircuitBreakerLayer, State};

use crate::support::{millis, secs};

/// Longer than any job takes on a healthy backend.
const JOB_TIMEOUT: Duration = secs(30);
const HEALTHY_JOB_COUNT: u32 = 20;
/// Recovery may take this long, and `MAX_RECOVERY_JOB_COUNT` jobs more.
const MAX_RECOVERY_DURATION: Duration = secs(60);
const MAX_RECOVERY_JOB_COUNT: u32 = 30;

#[derive(Clone, Debug)]
enum Job {
    Call,
    /// Like `try_join!`: the first error cancels the other jobs.
    Concurrent(Vec<Job>),
    Sequential(Vec<Job>),
    /// A call whose inner service runs `job`, and reports its error only as text.
    Nested {
        job: Box<Job>,
        is_spawned: bool,
    },
    /// Runs `job` after a call that is cancelled at half the backend's latency.
    AfterCancelledCall(Box<Job>),
    /// Runs the job after other work that takes this long.
    Delayed(Duration, Box<Job>),
}

#[derive(Clone, Debug)]
pub struct Workload {
    job: Job,
    job_interval: Duration,
    latency: Duration,
    outage_duration: Duration,
    /// Otherwise calls fail during the outage.
    is_hang: bool,
    waits_when_open: bool,
}

fn generate_job() -> impl Strategy<Value = Job> {
    Just(Job::Call).prop_recursive(3, 12, 4, |job| {
        prop_oneof![
            3 => vec(job.clone(), 2..6).prop_map(Job::Concurrent),
            1 => vec(job.clone(), 2..4).prop_map(Job::Sequential),
            3 => (job.clone().prop_map(Box::new), any::<bool>())
                .prop_map(|(job, is_spawned)| Job::Nested { job, is_spawned }),
            2 => (select(vec![millis(20), millis(500)]), job.clone())
                .prop_map(|(delay, job)| Job::Delayed(delay, Box::new(job))),
            1 => job.prop_map(|job| Job::AfterCancelledCall(Box::new(job))),
        ]
    })
}

prop_compose! {
    pub fn generate_workload()(
        job in generate_job(),
        job_interval in select(vec![millis(200), secs(1), secs(5)]),
        latency in select(vec![millis(2), millis(30), millis(200)]),
        outage_duration in select(vec![secs(5), secs(30), secs(120)]),
        is_hang in any::<bool>(),
        waits_when_open in proptest::bool::weighted(0.25),
    ) -> Workload {
        Workload { job, job_interval, latency, outage_duration, is_hang, waits_when_open }
    }
}

type JobFuture = BoxFuture<'static, Result<(), BoxError>>;

struct Runner {
    workload: Workload,
    circuit: Circuit,
    outage: std::ops::Range<Instant>,
}

impl Runner {
    /// Sends `inner` through the breaker, as the work of its inner service.
    fn send_call(&self, inner: JobFuture) -> JobFuture {
        let layer = CircuitBreakerLayer::new(Errors).with_circuit(self.circuit.clone());
        let service = service_fn(|inner: JobFuture| inner);
        if self.workload.waits_when_open {
            layer.wait_when_open().layer(service).oneshot(inner).boxed()
        } else {
            layer.layer(service).oneshot(inner).boxed()
        }
    }

    async fn serve_request(self: Arc<Self>) -> Result<(), BoxError> {
        let is_down = self.outage.contains(&Instant::now());
        let is_hung = is_down && self.workload.is_hang;
        sleep(if is_hung {
            JOB_TIMEOUT * 2
        } else {
            self.workload.latency
        })
        .await;
        if is_down {
            Err("outage".into())
        } else {
            Ok(())
        }
    }

    fn run_job(self: &Arc<Self>, job: Job) -> JobFuture {
        let runner = self.clone();
        Box::pin(async move {
            match job {
                Job::Call => {
                    runner
                        .send_call(runner.clone().serve_request().boxed())
                        .await
                }
                Job::Concurrent(jobs) => {
                    try_join_all(jobs.into_iter().map(|job| runner.run_job(job)))
                        .await
                        .map(drop)
                }
                Job::Sequential(jobs) => {
                    for job in jobs {
                        runner.run_job(job).await?;
                    }
                    Ok(())
                }
                Job::Nested { job, is_spawned } => {
                    let job = runner.run_job(*job);
                    let inner = async move {
                        let result = if is_spawned {
                            // A `JoinSet` aborts its task when it is dropped.
                            JoinSet::from_iter([job]).join_all().await.remove(0)
                        } else {
                            job.await
                        };
                        result.map_err(|error| error.to_string().into())
                    };
                    runner.send_call(inner.boxed()).await
                }
                Job::Delayed(delay, job) => {
                    sleep(delay).await;
                    runner.run_job(*job).await
                }
                Job::AfterCancelledCall(job) => {
                    let _ = timeout(runner.workload.latency / 2, runner.run_job(Job::Call)).await;
                    runner.run_job(*job).await
                }
            }
        })
    }

    /// Starts a job at each interval for `duration`, whatever the results so far.
    async fn start_jobs(self: &Arc<Self>, duration: Duration) -> JoinSet<bool> {
        let (started_at, mut jobs) = (Instant::now(), JoinSet::new());
        while started_at.elapsed() < duration {
            let job = timeout(JOB_TIMEOUT, self.run_job(self.workload.job.clone()));
            jobs.spawn(job.map(|result| matches!(result, Ok(Ok(())))));
            sleep(self.workload.job_interval).await;
        }
        jobs
    }
}

pub async fn assert_recovers(workload: Workload) {
    let (job_interval, outage_duration) = (workload.job_interval, workload.outage_duration);
    let healthy_duration = job_interval * HEALTHY_JOB_COUNT;
    let outage_start = Instant::now() + healthy_duration;
    let runner = Arc::new(Runner {
        workload,
        circuit: Circuit::default(),
        outage: outage_start..outage_start + outage_duration,
    });
    let _initial_jobs = runner.start_jobs(healthy_duration + outage_duration).await;
    // A short outage of infrequent jobs may not have opened the circuit.
    runner.circuit.trip();
    let recovery_duration = MAX_RECOVERY_DURATION + job_interval * MAX_RECOVERY_JOB_COUNT;
    let _recovery_jobs = runner.start_jobs(recovery_duration).await;

    let before = runner.circuit.snapshot();
    let results = runner.start_jobs(healthy_duration).await.join_all().await;
    let after = runner.circuit.snapshot();
    assert_eq!(
        before.state,
        State::Closed,
        "after {recovery_duration:?}: {before:?}"
    );
    assert!(!results.contains(&false), "jobs still fail: {after:?}");
    assert_eq!(
        after.totals.refused, before.totals.refused,
        "calls are still refused"
    );
}

/// Rare cases, which the default number of random workloads may not include.
#[test]
fn circuit_recovers_from_jobs_that_waste_or_cancel_bursts() {
    let nest_job = |job, is_spawned| Job::Nested {
        job: Box::new(job),
        is_spawned,
    };
    let call_pair = Job::Concurrent(vec![Job::Call, Job::Call]);
    let delayed_call = Job::Delayed(millis(20), Box::new(Job::Call));
    let staggered_pair = Job::Concurrent(vec![Job::Call, delayed_call]);
    for (job, latency) in [
        (
            Job::AfterCancelledCall(Box::new(nest_job(Job::Call, true))),
            millis(200),
        ),
        (nest_job(nest_job(call_pair, true), false), millis(2)),
        (nest_job(staggered_pair, true), millis(30)),
    ] {
        println!("{job:?}");
        crate::run_case(assert_recovers(Workload {
            job,
            job_interval: millis(200),
            latency,
            outage_duration: secs(5),
            is_hang: false,
            waits_when_open: false,
        }));
    }
}
