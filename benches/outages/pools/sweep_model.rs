//! Models of the outlier detection of gRPC (gRFC A50) and Envoy, with their published defaults.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service};

use super::scenarios::ScriptedRequest;
use super::simulation::ScriptedService;

const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const BASE_EJECTION_DURATION: Duration = Duration::from_secs(30);
const MAX_EJECTION_MULTIPLIER: u32 = 10;
const MAX_EJECTION_PERCENT: usize = 10;
const MIN_HOST_COUNT: usize = 5;
const SUCCESS_RATE_MIN_CALLS: u32 = 100;
const SUCCESS_RATE_STDEV_FACTOR: f64 = 1.9;
const FAILURE_PERCENTAGE_MIN_CALLS: u32 = 50;
const FAILURE_PERCENTAGE_THRESHOLD: f64 = 0.85;
const CONSECUTIVE_FAILURE_THRESHOLD: u32 = 5;

/// Both have the success-rate rule.
#[derive(Clone, Copy, PartialEq)]
pub enum SweepPolicy {
    /// Adds the failure-percentage rule, and may always eject one host.
    Grpc,
    /// Adds the consecutive-failure rule.
    Envoy { always_eject_one_host: bool },
}

#[derive(Clone)]
pub struct SweepModel {
    policy: SweepPolicy,
    hosts: Arc<Mutex<Vec<Host>>>,
}

#[derive(Clone, Default)]
struct Host {
    call_count: u32,
    failure_count: u32,
    consecutive_failure_count: u32,
    ejection_multiplier: u32,
    ejected_until: Option<Instant>,
    waker: Option<Waker>,
}

/// An endpoint that is not ready while its model has ejected it.
pub struct ModelEndpoint {
    pub model: SweepModel,
    pub index: usize,
    pub service: ScriptedService,
}

impl SweepModel {
    /// Starts sweeping at a random phase relative to the incident.
    pub fn spawn_sweeps(policy: SweepPolicy, host_count: usize) -> Self {
        let hosts = Arc::new(Mutex::new(vec![Host::default(); host_count]));
        let model = Self { policy, hosts };
        let sweeper = model.clone();
        tokio::spawn(async move {
            sleep(SWEEP_INTERVAL.mul_f64(fastrand::f64())).await;
            loop {
                sweeper.sweep_hosts();
                sleep(SWEEP_INTERVAL).await;
            }
        });
        model
    }

    pub fn count_ejected(&self) -> usize {
        count_ejected(&self.hosts.lock().unwrap())
    }

    fn record_call(&self, index: usize, failed: bool) {
        let mut hosts = self.hosts.lock().unwrap();
        let host = &mut hosts[index];
        host.call_count += 1;
        host.failure_count += u32::from(failed);
        host.consecutive_failure_count = (host.consecutive_failure_count + 1) * u32::from(failed);
        if self.policy != SweepPolicy::Grpc
            && host.consecutive_failure_count == CONSECUTIVE_FAILURE_THRESHOLD
        {
            host.consecutive_failure_count = 0;
            self.try_eject(&mut hosts, index);
        }
    }

    fn sweep_hosts(&self) {
        let mut hosts = self.hosts.lock().unwrap();
        let ratios = list_failure_ratios(&hosts, SUCCESS_RATE_MIN_CALLS);
        let ratio_count = ratios.len() as f64;
        let mean = ratios.iter().map(|(_, ratio)| ratio).sum::<f64>() / ratio_count;
        let squared_deviations = ratios.iter().map(|(_, ratio)| (ratio - mean).powi(2));
        let stdev = (squared_deviations.sum::<f64>() / ratio_count).sqrt();
        let mut rules = vec![(ratios, mean + SUCCESS_RATE_STDEV_FACTOR * stdev)];
        if self.policy == SweepPolicy::Grpc {
            let ratios = list_failure_ratios(&hosts, FAILURE_PERCENTAGE_MIN_CALLS);
            rules.push((ratios, FAILURE_PERCENTAGE_THRESHOLD));
        }
        for (ratios, threshold) in rules {
            for (index, _) in ratios.into_iter().filter(|&(_, ratio)| ratio > threshold) {
                self.try_eject(&mut hosts, index);
            }
        }
        for host in hosts.iter_mut() {
            (host.call_count, host.failure_count) = (0, 0);
            if host.ejected_until.is_none() {
                host.ejection_multiplier = host.ejection_multiplier.saturating_sub(1);
            }
            host.ejected_until.take_if(|until| *until <= Instant::now());
            host.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    fn try_eject(&self, hosts: &mut [Host], index: usize) {
        let ejected_count = count_ejected(hosts);
        let limit = MAX_EJECTION_PERCENT * hosts.len();
        let has_slot = match self.policy {
            SweepPolicy::Grpc => 100 * ejected_count <= limit,
            SweepPolicy::Envoy {
                always_eject_one_host,
            } => {
                100 * (ejected_count + 1) <= limit || (always_eject_one_host && ejected_count == 0)
            }
        };
        let host = &mut hosts[index];
        if has_slot && host.ejected_until.is_none() {
            host.ejection_multiplier = MAX_EJECTION_MULTIPLIER.min(host.ejection_multiplier + 1);
            let duration = BASE_EJECTION_DURATION * host.ejection_multiplier;
            host.ejected_until = Some(Instant::now() + duration);
        }
    }
}

fn count_ejected(hosts: &[Host]) -> usize {
    let ejected = hosts.iter().filter(|host| host.ejected_until.is_some());
    ejected.count()
}

/// Returns the index and failure ratio of each host with `min_call_count` calls, or nothing if
/// there are too few such hosts.
fn list_failure_ratios(hosts: &[Host], min_call_count: u32) -> Vec<(usize, f64)> {
    let mut ratios: Vec<_> = (hosts.iter().enumerate())
        .filter(|(_, host)| host.call_count >= min_call_count)
        .map(|(index, host)| {
            (
                index,
                f64::from(host.failure_count) / f64::from(host.call_count),
            )
        })
        .collect();
    if ratios.len() < MIN_HOST_COUNT {
        ratios.clear();
    }
    ratios
}

impl Service<ScriptedRequest> for ModelEndpoint {
    type Response = ();
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<(), BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let host = &mut self.model.hosts.lock().unwrap()[self.index];
        if host.ejected_until.is_some() {
            host.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        self.service.poll_ready(cx)
    }

    fn call(&mut self, request: ScriptedRequest) -> Self::Future {
        let (model, index) = (self.model.clone(), self.index);
        let response = self.service.call(request);
        response
            .inspect(move |result| model.record_call(index, result.is_err()))
            .boxed()
    }
}
