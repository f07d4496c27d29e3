//! The pools and their incidents. Times are seconds.

/// The healthy time before the incident, and again after it.
pub const HEALTHY_DURATION: f64 = 60.0;
pub const LONG_CALL_FACTOR: f64 = 200.0;
const HANG_TIMEOUT: f64 = 10.0;
/// A failure's latency, relative to the mean latency of a success.
const FAILURE_LATENCY_RATIO: f64 = 0.1;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub endpoint_count: usize,
    /// The fault affects the endpoints with an index below this.
    pub faulty_count: usize,
    pub fault: Fault,
    pub incident_duration: f64,
    pub background_failure_ratio: f64,
    pub mean_latency: f64,
    /// The fraction of requests that take [`LONG_CALL_FACTOR`] times longer on every endpoint.
    pub long_call_ratio: f64,
    /// Requests per second.
    pub rates: [f64; 2],
}

#[derive(Clone, Copy)]
pub enum Fault {
    Errors {
        failure_ratio: f64,
    },
    Hang,
    Slowdown {
        factor: f64,
    },
    /// Each faulty endpoint in turn fails every call for `downtime`, at even intervals.
    RollingRestart {
        downtime: f64,
    },
}

/// The random values of one request, which decide its result on every endpoint.
#[derive(Clone, Copy)]
pub struct ScriptedRequest {
    pub arrival_time: f64,
    /// The request fails on an endpoint whose failure ratio is above this.
    pub failure_draw: f64,
    /// The latency of a success, relative to the mean.
    pub latency_ratio: f64,
}

pub struct ScriptedResponse {
    pub is_success: bool,
    pub latency: f64,
}

impl Scenario {
    pub fn is_in_incident(&self, time: f64) -> bool {
        (0.0..self.incident_duration).contains(&(time - HEALTHY_DURATION))
    }

    pub fn compute_response(&self, index: usize, request: ScriptedRequest) -> ScriptedResponse {
        let mut failure_ratio = self.background_failure_ratio;
        let mut success_latency = self.mean_latency * request.latency_ratio;
        let mut failure_latency = self.mean_latency * FAILURE_LATENCY_RATIO;
        if index < self.faulty_count && self.is_in_incident(request.arrival_time) {
            match self.fault {
                Fault::Errors {
                    failure_ratio: ratio,
                } => failure_ratio = ratio,
                Fault::Hang => (failure_ratio, failure_latency) = (1.0, HANG_TIMEOUT),
                Fault::Slowdown { factor } => success_latency *= factor,
                Fault::RollingRestart { downtime } => {
                    let interval = self.incident_duration / self.faulty_count as f64;
                    let restart_time = HEALTHY_DURATION + interval * index as f64;
                    if (0.0..downtime).contains(&(request.arrival_time - restart_time)) {
                        failure_ratio = 1.0;
                    }
                }
            }
        }
        let is_success = request.failure_draw >= failure_ratio;
        let latency = if is_success {
            success_latency
        } else {
            failure_latency
        };
        ScriptedResponse {
            is_success,
            latency,
        }
    }
}

const fn build_error_fault(failure_ratio: f64) -> Fault {
    Fault::Errors { failure_ratio }
}

pub const HEALTHY: Scenario = Scenario {
    name: "healthy",
    endpoint_count: 5,
    faulty_count: 0,
    fault: build_error_fault(1.0),
    incident_duration: 120.0,
    background_failure_ratio: 0.001,
    mean_latency: 0.02,
    long_call_ratio: 0.0,
    rates: [20.0, 400.0],
};

const ONE_FAULTY: Scenario = Scenario {
    faulty_count: 1,
    ..HEALTHY
};

#[rustfmt::skip]
pub const SUITE: &[Scenario] = &[
    Scenario { name: "1 of 3 dead", endpoint_count: 3, ..ONE_FAULTY },
    Scenario { name: "1 of 5 fails 30%", fault: build_error_fault(0.3), ..ONE_FAULTY },
    Scenario { name: "1 of 10 fails 10%", endpoint_count: 10, fault: build_error_fault(0.1), ..ONE_FAULTY },
    Scenario { name: "3 of 10 fail 40%", endpoint_count: 10, faulty_count: 3, fault: build_error_fault(0.4), background_failure_ratio: 0.02, ..HEALTHY },
    Scenario { name: "1 of 5 hangs", fault: Fault::Hang, ..ONE_FAULTY },
    Scenario { name: "all 5 fail 60%", faulty_count: 5, fault: build_error_fault(0.6), ..HEALTHY },
    Scenario { name: "all 5 fail 20%", faulty_count: 5, fault: build_error_fault(0.2), ..HEALTHY },
    Scenario { name: "rolling restart of 5", faulty_count: 5, fault: Fault::RollingRestart { downtime: 10.0 }, ..HEALTHY },
];

/// Other pool sizes, rates, latencies and incident durations.
#[rustfmt::skip]
pub const VARIATIONS: &[Scenario] = &[
    Scenario { name: "1 of 2 fails 25%", endpoint_count: 2, fault: build_error_fault(0.25), incident_duration: 300.0, rates: [2.0, 150.0], ..ONE_FAULTY },
    Scenario { name: "4 of 5 dead", faulty_count: 4, incident_duration: 45.0, rates: [5.0, 150.0], ..HEALTHY },
    Scenario { name: "6 of 10 fail 50%", endpoint_count: 10, faulty_count: 6, fault: build_error_fault(0.5), rates: [8.0, 150.0], ..HEALTHY },
    Scenario { name: "1 of 4 fails 50%, 2 s calls", endpoint_count: 4, fault: build_error_fault(0.5), background_failure_ratio: 0.05, mean_latency: 2.0, incident_duration: 400.0, rates: [1.0, 60.0], ..ONE_FAULTY },
    Scenario { name: "10 of 30 fail 20%, 3 ms calls", endpoint_count: 30, faulty_count: 10, fault: build_error_fault(0.2), mean_latency: 0.003, rates: [60.0, 900.0], ..HEALTHY },
    Scenario { name: "50 of 1,000 fail 70%", endpoint_count: 1000, faulty_count: 50, fault: build_error_fault(0.7), mean_latency: 0.1, rates: [200.0, 1500.0], ..HEALTHY },
    Scenario { name: "all 3 fail 80%", endpoint_count: 3, faulty_count: 3, fault: build_error_fault(0.8), rates: [3.0, 150.0], ..HEALTHY },
    Scenario { name: "all 4 dead", endpoint_count: 4, faulty_count: 4, incident_duration: 40.0, rates: [5.0, 150.0], ..HEALTHY },
    Scenario { name: "rolling restart of 2", endpoint_count: 2, faulty_count: 2, fault: Fault::RollingRestart { downtime: 20.0 }, incident_duration: 46.0, rates: [5.0, 150.0], ..HEALTHY },
];

#[rustfmt::skip]
pub const SLOW_ENDPOINTS: &[Scenario] = &[
    Scenario { name: "1 of 5 is 10x slower", fault: Fault::Slowdown { factor: 10.0 }, ..ONE_FAULTY },
    Scenario { name: "1 of 2 is 6x slower, 300 ms calls", endpoint_count: 2, fault: Fault::Slowdown { factor: 6.0 }, mean_latency: 0.3, incident_duration: 600.0, rates: [5.0, 100.0], ..ONE_FAULTY },
    Scenario { name: "5 of 20 are 40x slower, 4 ms calls", endpoint_count: 20, faulty_count: 5, fault: Fault::Slowdown { factor: 40.0 }, mean_latency: 0.004, rates: [100.0, 900.0], ..HEALTHY },
];

/// Pools whose endpoints are all alike, so that any ejection is a false one.
#[rustfmt::skip]
pub const UNIFORM_POOLS: &[Scenario] = &[
    Scenario { name: "5 with 2% errors", background_failure_ratio: 0.02, ..HEALTHY },
    Scenario { name: "3 with 10% errors", endpoint_count: 3, background_failure_ratio: 0.1, rates: [5.0, 1500.0], ..HEALTHY },
    Scenario { name: "100 with 2% errors, 1 s calls", endpoint_count: 100, background_failure_ratio: 0.02, mean_latency: 1.0, rates: [50.0, 900.0], ..HEALTHY },
    Scenario { name: "8 with 25% long calls", endpoint_count: 8, long_call_ratio: 0.25, ..HEALTHY },
    Scenario { name: "all 5 fail 60%", faulty_count: 5, fault: build_error_fault(0.6), ..HEALTHY },
    Scenario { name: "all 5 are 10x slower", faulty_count: 5, fault: Fault::Slowdown { factor: 10.0 }, ..HEALTHY },
];
