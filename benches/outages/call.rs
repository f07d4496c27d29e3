//! One simulated call, and the distributions that calls are sampled from. Times are in seconds.

use std::ops::Range;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Exp1, StandardNormal};

/// How a call completes if it is admitted. It is also the request, so the backend is stateless.
#[derive(Clone, Copy, PartialEq)]
pub enum ScriptedResult {
    Success,
    Failure,
    /// The backend never responds, and the call is dropped or stays in flight.
    Hang,
    /// The backend would respond, but the caller drops the call first.
    Cancellation,
}

impl ScriptedResult {
    pub fn will_fail(self) -> bool {
        matches!(self, Self::Failure | Self::Hang)
    }
}

#[derive(Clone, Copy)]
pub struct Call {
    pub start: f64,
    /// The time until the call completes or is dropped. It is infinite if neither happens.
    pub duration: f64,
    pub result: ScriptedResult,
    /// How often the caller repeats the call after a failure. A refusal is never retried.
    pub retry_count: u32,
    pub is_in_episode: bool,
}

#[derive(Clone, Copy)]
pub enum Latency {
    /// Half of this mean, plus an exponential variate with the other half as its mean.
    Mean(f64),
    Constant(f64),
    LogNormal {
        median: f64,
        sigma: f64,
    },
    /// This ratio of calls takes 12 to 25 s, and the others take 15 to 30 ms.
    LongPolls(f64),
    /// One of two values, with equal probability.
    Bimodal(f64, f64),
}

impl Latency {
    fn sample_secs(self, rng: &mut Xoshiro256PlusPlus) -> f64 {
        match self {
            Self::Mean(mean) => mean / 2.0 * (1.0 + rng.sample::<f64, _>(Exp1)),
            Self::Constant(secs) => secs,
            Self::LogNormal { median, sigma } => {
                median * (sigma * rng.sample::<f64, _>(StandardNormal)).exp()
            }
            Self::LongPolls(ratio) if rng.random_bool(ratio) => rng.random_range(12.0..25.0),
            Self::LongPolls(_) => rng.random_range(0.015..0.03),
            Self::Bimodal(first, _) if rng.random() => first,
            Self::Bimodal(_, second) => second,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Timeout {
    None,
    /// Inside the breaker, which observes an error.
    Inner(f64),
    /// Outside the breaker, which observes a dropped call.
    Outer(f64),
}

/// What happens to calls during an episode.
#[derive(Clone, Copy)]
pub enum Fault {
    /// This ratio of calls fails, with the normal latency.
    Errors(f64),
    /// This ratio of calls fails, with a tenth of the normal latency.
    FastErrors(f64),
    /// This ratio of calls never gets a response.
    Hangs(f64),
    /// Callers drop each call at a random point before its response.
    RandomCancellations,
    /// Callers drop each call that has no response after this many seconds.
    CancellationsAfter(f64),
    /// Responses that are due during the episode are delayed until its end.
    Pause,
    /// Latency is multiplied by this factor, and every call succeeds.
    Slowdown(f64),
}

/// The behaviour of a backend and of its callers.
#[derive(Clone, Copy)]
pub struct CallProfile {
    /// The ratio of calls that fail outside episodes.
    pub failure_ratio: f64,
    pub latency: Latency,
    pub timeout: Timeout,
    pub fault: Fault,
    pub retry_count: u32,
}

impl CallProfile {
    /// The profile that the others vary.
    pub const DEFAULT: Self = Self {
        failure_ratio: 0.001,
        latency: Latency::Mean(0.02),
        timeout: Timeout::None,
        fault: Fault::Errors(1.0),
        retry_count: 0,
    };

    /// Samples the call that arrives at `start`. The fault applies during `episodes`.
    pub fn sample_call(
        &self,
        start: f64,
        episodes: &[Range<f64>],
        rng: &mut Xoshiro256PlusPlus,
    ) -> Call {
        use ScriptedResult::{Cancellation, Failure, Hang, Success};

        let find_episode = |time: f64| episodes.iter().find(|episode| episode.contains(&time));
        let latency = self.latency.sample_secs(rng);
        let uniform: f64 = rng.random();
        let is_in_episode = find_episode(start).is_some();
        let fail_with_ratio = |ratio| if uniform < ratio { Failure } else { Success };
        let background_result = fail_with_ratio(self.failure_ratio);

        let (result, duration) = match self.fault {
            // A pause also delays calls that arrived before it.
            Fault::Pause => {
                let pause = find_episode(start + latency);
                let duration = pause.map_or(latency, |pause| pause.end - start);
                (background_result, duration)
            }
            _ if !is_in_episode => (background_result, latency),
            Fault::Errors(ratio) => (fail_with_ratio(ratio), latency),
            Fault::FastErrors(ratio) if uniform < ratio => (Failure, latency / 10.0),
            Fault::Hangs(ratio) if uniform < ratio => (Hang, f64::INFINITY),
            Fault::RandomCancellations => (Cancellation, latency * uniform),
            Fault::CancellationsAfter(secs) if latency > secs => (Cancellation, secs),
            Fault::Slowdown(factor) => (Success, latency * factor),
            Fault::FastErrors(_) | Fault::Hangs(_) | Fault::CancellationsAfter(_) => {
                (Success, latency)
            }
        };
        let call = Call {
            start,
            duration,
            result,
            retry_count: self.retry_count,
            is_in_episode,
        };
        call.with_timeout(self.timeout)
    }
}

impl Call {
    pub fn with_timeout(self, timeout: Timeout) -> Self {
        let (result, duration) = match timeout {
            Timeout::Inner(secs) if self.duration > secs => (ScriptedResult::Failure, secs),
            Timeout::Outer(secs) if self.duration > secs => (ScriptedResult::Hang, secs),
            _ => return self,
        };
        Self {
            duration,
            result,
            ..self
        }
    }
}
