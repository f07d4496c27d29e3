//! The incidents that breakers are scored on.

use crate::call::Fault::{Errors, Hangs, Pause, RandomCancellations, Slowdown};
use crate::call::Latency::{LogNormal, LongPolls, Mean};
use crate::call::Timeout::{Inner, Outer};
use crate::call::{CallProfile, Fault, Latency, Timeout};
use crate::traffic::{Incident, Load};

/// Incidents that are scored together.
pub struct Suite {
    pub name: &'static str,
    /// Each run takes the next seed, so suites whose first seeds are far apart share none.
    pub first_seed: u64,
    pub incidents: &'static [Incident],
}

const fn build_profile(failure_ratio: f64, mean_latency: f64, fault: Fault) -> CallProfile {
    CallProfile {
        failure_ratio,
        latency: Mean(mean_latency),
        fault,
        ..CallProfile::DEFAULT
    }
}

const fn build_timeout_profile(latency: Latency, timeout: Timeout, fault: Fault) -> CallProfile {
    CallProfile {
        latency,
        timeout,
        fault,
        ..CallProfile::DEFAULT
    }
}

const fn build_load(rate: f64, seed_count: u64) -> Load {
    Load { rate, seed_count }
}

/// The incident that the others vary.
pub const OUTAGE: Incident = Incident {
    name: "outage",
    profile: CallProfile::DEFAULT,
    healthy_secs: 120.0,
    episode_count: 1,
    episode_secs: 30.0,
    gap_secs: 0.0,
    loads: &[
        build_load(1.0, 20),
        build_load(20.0, 20),
        build_load(400.0, 5),
    ],
};

#[rustfmt::skip]
pub const TUNING: Suite = Suite {
    name: "Incidents used for tuning",
    first_seed: 0,
    incidents: &[
        Incident { name: "blip", episode_secs: 2.0, ..OUTAGE },
        OUTAGE,
        Incident { name: "long", episode_secs: 600.0, ..OUTAGE },
        Incident { name: "noisy", profile: build_profile(0.1, 0.02, Errors(1.0)), ..OUTAGE },
        Incident { name: "flapping", episode_count: 6, episode_secs: 10.0, gap_secs: 20.0, ..OUTAGE },
        Incident { name: "severe", profile: build_profile(0.001, 0.02, Errors(0.9)), episode_secs: 60.0, ..OUTAGE },
        Incident { name: "one shard", profile: build_profile(0.001, 0.02, Errors(0.25)), episode_secs: 120.0, ..OUTAGE },
        Incident { name: "timeouts", profile: build_timeout_profile(Mean(0.05), Inner(1.0), Hangs(1.0)), episode_secs: 60.0, ..OUTAGE },
        Incident { name: "hang", profile: build_timeout_profile(Mean(0.05), Outer(1.0), Hangs(1.0)), episode_secs: 60.0, ..OUTAGE },
        Incident { name: "slow api", profile: build_profile(0.01, 1.0, Errors(1.0)), episode_secs: 60.0, ..OUTAGE },
        Incident { name: "cancels", profile: build_profile(0.001, 0.05, RandomCancellations), episode_count: 6, episode_secs: 0.2, gap_secs: 10.0, ..OUTAGE },
    ],
};

const MINIMAL_LOAD: Load = build_load(0.5, 20);
const LOW_LOAD: Load = build_load(6.0, 20);
const MEDIUM_LOAD: Load = build_load(90.0, 5);
const HIGH_LOAD: Load = build_load(5000.0, 1);
const ALL_LOADS: &[Load] = &[MINIMAL_LOAD, LOW_LOAD, MEDIUM_LOAD, HIGH_LOAD];

const HELD_OUT_BASE: Incident = Incident {
    loads: &[MINIMAL_LOAD, LOW_LOAD, MEDIUM_LOAD],
    ..OUTAGE
};

const fn build_held_out_hang(mean_latency: f64, timeout: Timeout) -> CallProfile {
    CallProfile {
        timeout,
        ..build_profile(0.005, mean_latency, Hangs(1.0))
    }
}

#[rustfmt::skip]
pub const HELD_OUT: Suite = Suite {
    name: "Incidents held out from tuning",
    first_seed: 7_000_000,
    incidents: &[
        Incident { name: "restart", profile: build_profile(0.005, 0.008, Errors(1.0)), episode_secs: 12.0, loads: ALL_LOADS, ..HELD_OUT_BASE },
        Incident { name: "failover", profile: build_profile(0.03, 0.15, Errors(1.0)), episode_secs: 5.0, loads: ALL_LOADS, ..HELD_OUT_BASE },
        Incident { name: "bad deploy", profile: build_profile(0.02, 0.008, Errors(0.97)), episode_secs: 240.0, ..HELD_OUT_BASE },
        Incident { name: "half down", profile: build_profile(0.005, 0.008, Errors(0.7)), episode_secs: 90.0, ..HELD_OUT_BASE },
        Incident { name: "very noisy", profile: build_profile(0.2, 0.06, Errors(1.0)), episode_secs: 45.0, loads: ALL_LOADS, ..HELD_OUT_BASE },
        Incident { name: "crash loop", profile: build_profile(0.05, 0.008, Errors(1.0)), episode_count: 4, episode_secs: 25.0, gap_secs: 8.0, ..HELD_OUT_BASE },
        Incident { name: "black hole", profile: build_held_out_hang(0.3, Inner(5.0)), episode_secs: 150.0, ..HELD_OUT_BASE },
        Incident { name: "deadlock", profile: build_held_out_hang(0.1, Outer(3.0)), episode_secs: 100.0, ..HELD_OUT_BASE },
        Incident { name: "slow model", profile: build_profile(0.04, 4.0, Errors(1.0)), episode_secs: 180.0, ..HELD_OUT_BASE },
        Incident { name: "page reloads", profile: build_profile(0.005, 0.4, RandomCancellations), episode_count: 3, episode_secs: 1.0, gap_secs: 25.0, ..HELD_OUT_BASE },
    ],
};

const LATENCY_BASE: Incident = Incident {
    healthy_secs: 150.0,
    episode_secs: 120.0,
    ..OUTAGE
};

#[rustfmt::skip]
pub const HANGS: Suite = Suite {
    name: "Hangs",
    first_seed: 1_000_000,
    incidents: &[
        Incident { name: "10 s timeout", profile: build_timeout_profile(Mean(0.02), Inner(10.0), Hangs(1.0)), episode_secs: 60.0, ..LATENCY_BASE },
        Incident { name: "30 s outer", profile: build_timeout_profile(Mean(0.05), Outer(30.0), Hangs(1.0)), ..LATENCY_BASE },
        Incident { name: "no timeout", profile: build_timeout_profile(Mean(0.02), Timeout::None, Hangs(1.0)), ..LATENCY_BASE },
        Incident { name: "90% hang", profile: build_timeout_profile(Mean(0.02), Inner(30.0), Hangs(0.9)), ..LATENCY_BASE },
        Incident { name: "slow API", profile: build_timeout_profile(LogNormal { median: 3.0, sigma: 0.8 }, Inner(120.0), Hangs(1.0)), episode_secs: 300.0, ..LATENCY_BASE },
        Incident { name: "with long polls", profile: build_timeout_profile(LongPolls(0.1), Inner(30.0), Hangs(1.0)), ..LATENCY_BASE },
    ],
};

#[rustfmt::skip]
pub const SLOW_PERIODS: Suite = Suite {
    name: "Slow periods",
    first_seed: 2_000_000,
    incidents: &[
        Incident { name: "short pauses", profile: build_timeout_profile(Mean(0.02), Inner(10.0), Pause), episode_count: 5, episode_secs: 0.5, gap_secs: 10.0, ..LATENCY_BASE },
        Incident { name: "long pause", profile: build_timeout_profile(Mean(0.02), Inner(10.0), Pause), episode_secs: 3.0, ..LATENCY_BASE },
        Incident { name: "20x slower", profile: build_timeout_profile(Mean(0.02), Inner(30.0), Slowdown(20.0)), ..LATENCY_BASE },
        Incident { name: "200x slower", profile: build_timeout_profile(Mean(0.02), Inner(30.0), Slowdown(200.0)), ..LATENCY_BASE },
        Incident { name: "long polls", profile: CallProfile { latency: LongPolls(0.6), timeout: Inner(30.0), ..CallProfile::DEFAULT }, episode_count: 0, ..LATENCY_BASE },
        Incident { name: "slow API", profile: CallProfile { latency: LogNormal { median: 10.0, sigma: 1.0 }, timeout: Inner(600.0), ..CallProfile::DEFAULT }, episode_count: 0, ..LATENCY_BASE },
    ],
};
