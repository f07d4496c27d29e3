//! Workloads in which the backend keeps serving, so that every refusal of a good call is wrong.

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::arrivals::Arrivals::{self, Poisson};
use crate::call::Fault::{CancellationsAfter, Errors, FastErrors, Hangs};
use crate::call::{Call, CallProfile, Fault, Latency, Timeout};
use crate::traffic::Traffic;

const HISTORY_SECS: f64 = 120.0;
const END_SECS: f64 = HISTORY_SECS + 600.0;
const RATES: [f64; 3] = [2.0, 50.0, 1000.0];

/// The side of the connection that the breaker is on.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Client,
    /// tower-breaker runs with `respond_when_open()`.
    Server,
}

/// Calls to which the profile's fault applies for the whole `period`.
struct Source {
    arrivals: Arrivals,
    profile: CallProfile,
    period: Range<f64>,
}

pub struct Workload {
    pub name: String,
    pub side: Side,
    /// Calls that start earlier are the breaker's history, and are not scored.
    pub scoring_start: f64,
    sources: Vec<Source>,
}

impl Workload {
    /// Creates a workload with no history.
    fn new(name: impl Into<String>, arrivals: Arrivals, profile: CallProfile) -> Self {
        let workload = Self {
            name: name.into(),
            side: Side::Client,
            scoring_start: HISTORY_SECS,
            sources: Vec::new(),
        };
        workload.with_source(arrivals, profile, HISTORY_SECS..END_SECS)
    }

    fn with_source(mut self, arrivals: Arrivals, profile: CallProfile, period: Range<f64>) -> Self {
        self.sources.push(Source {
            arrivals,
            profile,
            period,
        });
        self
    }

    /// Adds healthy calls before the scored period.
    fn with_history(self, rate: f64, latency: Latency) -> Self {
        let profile = build_profile(latency, NO_FAULT);
        self.with_source(Poisson(rate), profile, 0.0..HISTORY_SECS)
    }

    /// Adds healthy calls before and during the scored period.
    fn with_healthy_traffic(self, rate: f64) -> Self {
        self.with_source(Poisson(rate), HEALTHY, 0.0..END_SECS)
    }

    fn with_side(self, side: Side) -> Self {
        Self { side, ..self }
    }

    /// Returns the calls of all sources, sorted by start time.
    pub fn generate_calls(&self, seed: u64) -> Vec<Call> {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let streams = self.sources.iter().map(|source| Traffic {
            arrivals: source.arrivals,
            profile: source.profile,
            period: source.period.clone(),
            episodes: vec![source.period.clone()],
            rng: Xoshiro256PlusPlus::seed_from_u64(rng.random()),
        });
        let mut calls: Vec<Call> = streams.flat_map(Traffic::generate_calls).collect();
        calls.sort_by(|a, b| a.start.total_cmp(&b.start));
        calls
    }
}

const NORMAL_LATENCY: Latency = CallProfile::DEFAULT.latency;
const NO_FAULT: Fault = Errors(CallProfile::DEFAULT.failure_ratio);
const HEALTHY: CallProfile = build_profile(NORMAL_LATENCY, NO_FAULT);

const fn build_profile(latency: Latency, fault: Fault) -> CallProfile {
    CallProfile {
        latency,
        fault,
        ..CallProfile::DEFAULT
    }
}

fn build_batches(size: usize, interval_secs: f64) -> Arrivals {
    Arrivals::Batches {
        size,
        interval_secs,
    }
}

pub fn list_workloads() -> Vec<Workload> {
    let mut workloads = list_batch_workloads();
    workloads.extend(list_partial_failure_workloads());
    workloads.extend(list_cancellation_workloads());
    workloads.extend(list_server_workloads());
    workloads.push(build_idle_workload());
    workloads
}

fn list_batch_workloads() -> Vec<Workload> {
    // Each batch starts just after the timeouts of the previous one.
    let build_timeout_workload = |size, timeout_percent: f64, timeout_secs| {
        let name = format!("batches of {size}, {timeout_percent}% time out at {timeout_secs} s");
        let profile = CallProfile {
            timeout: Timeout::Inner(timeout_secs),
            ..build_profile(NORMAL_LATENCY, Hangs(timeout_percent / 100.0))
        };
        Workload::new(name, build_batches(size, timeout_secs + 0.01), profile)
    };
    vec![
        build_timeout_workload(1000, 2.0, 1.0),
        build_timeout_workload(5000, 1.0, 5.0),
        Workload::new(
            "batches of 1000, 30% fail first",
            build_batches(1000, 2.0),
            build_profile(Latency::Mean(0.2), FastErrors(0.3)),
        ),
    ]
}

fn list_partial_failure_workloads() -> Vec<Workload> {
    let mut workloads = Vec::new();
    for percent in [45.0, 60.0] {
        let profile = build_profile(NORMAL_LATENCY, FastErrors(percent / 100.0));
        workloads.extend(RATES.map(|rate| {
            Workload::new(format!("{percent}% fail, {rate}/s"), Poisson(rate), profile)
        }));
    }
    let profile = CallProfile {
        retry_count: 2,
        ..build_profile(NORMAL_LATENCY, FastErrors(0.2))
    };
    workloads.extend(RATES.map(|rate| {
        let name = format!("20% fail and are retried twice, {rate}/s");
        Workload::new(name, Poisson(rate), profile)
    }));
    workloads
}

fn list_cancellation_workloads() -> Vec<Workload> {
    let slow_latency = Latency::Constant(20.0);
    let long_poll = build_profile(Latency::Constant(f64::INFINITY), CancellationsAfter(30.0));
    let mut workloads = vec![
        Workload::new(
            "20 s calls, then all cancelled at 2 s, 1/s",
            Poisson(1.0),
            build_profile(slow_latency, CancellationsAfter(2.0)),
        )
        .with_history(1.0, slow_latency),
        Workload::new(
            "50 staggered long polls beside 1/s",
            build_batches(1, 30.0 / 50.0),
            long_poll,
        )
        .with_healthy_traffic(1.0),
        Workload::new(
            "50 simultaneous long polls beside 1/s",
            build_batches(50, 30.0),
            long_poll,
        )
        .with_healthy_traffic(1.0),
    ];
    let profile = build_profile(Latency::Bimodal(0.005, 2.0), CancellationsAfter(0.3));
    workloads.extend(RATES.map(|rate| {
        let name = format!("5 ms or 2 s, cancelled at 300 ms, {rate}/s");
        Workload::new(name, Poisson(rate), profile)
    }));
    workloads
}

/// One client misbehaves while the others send healthy calls.
fn list_server_workloads() -> [Workload; 2] {
    let timeout_secs = 0.3;
    let disconnect = build_profile(Latency::Constant(1.0), CancellationsAfter(timeout_secs));
    let arrivals = build_batches(1, 10.0);
    let name = "server: 5 disconnects every 10 s beside 0.5/s";
    let mut disconnects = Workload::new(name, arrivals, disconnect).with_healthy_traffic(0.5);
    // The client reconnects immediately after each disconnect.
    for index in 1..5 {
        let start = HISTORY_SECS + f64::from(index) * timeout_secs;
        disconnects = disconnects.with_source(arrivals, disconnect, start..END_SECS);
    }
    [
        disconnects,
        Workload::new(
            "server: 30 errors every 1 s beside 100/s",
            build_batches(30, 1.0),
            build_profile(NORMAL_LATENCY, FastErrors(1.0)),
        )
        .with_healthy_traffic(100.0),
    ]
    .map(|workload| workload.with_side(Side::Server))
}

/// Traffic stops during an outage, and one batch arrives an hour later.
fn build_idle_workload() -> Workload {
    let outage = HISTORY_SECS..HISTORY_SECS + 30.0;
    let batch_start = outage.end + 3600.0;
    let workload = Workload {
        name: "100 calls an hour after an outage".into(),
        side: Side::Client,
        scoring_start: batch_start,
        sources: Vec::new(),
    };
    let batch_period = batch_start..batch_start + 1.0;
    workload
        .with_history(20.0, NORMAL_LATENCY)
        .with_source(Poisson(20.0), CallProfile::DEFAULT, outage)
        .with_source(build_batches(100, 2.0), HEALTHY, batch_period)
}
