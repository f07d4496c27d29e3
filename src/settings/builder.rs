//! The builder methods of `Settings`.

use std::sync::Arc;
use std::time::Duration;

use super::{DroppedCalls, OpenDuration, Settings};
use crate::rule::{RateConfig, RuleConfig, RuleTemplate, TripRule, Window};

impl Settings {
    /// Names the circuit in logs, errors, events and metrics.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Sets a rule: open after `failure_count` consecutive failures. It replaces an earlier count.
    ///
    /// Any failure rule replaces the default rule. With several rules, the circuit opens when any of
    /// them trips.
    pub fn consecutive_failures(mut self, failure_count: u32) -> Self {
        let rule = RuleConfig::ConsecutiveFailures(failure_count);
        self.rules.set_rule(rule);
        self
    }

    /// Sets a rule: open when `window` contains at least `minimum_calls`, and the ratio of them that
    /// failed is at least `threshold` (above 0, up to 1).
    ///
    /// It replaces every failure rate on an equal `window`, and keeps those on other windows.
    pub fn failure_rate(mut self, threshold: f64, window: Window, minimum_calls: u32) -> Self {
        let rate = build_rate(threshold, window, minimum_calls);
        self.rules.set_rule(RuleConfig::FailureRate(rate));
        self
    }

    /// Like [`failure_rate`](Self::failure_rate), but replaces no rate. One window can then have
    /// several thresholds, such as 90% of at least 10 calls and 50% of at least 100.
    pub fn add_failure_rate(mut self, threshold: f64, window: Window, minimum_calls: u32) -> Self {
        let rate = build_rate(threshold, window, minimum_calls);
        self.rules.add_rule(RuleConfig::FailureRate(rate));
        self
    }

    /// Sets a rule like [`failure_rate`](Self::failure_rate), for calls that exceed the
    /// [`slow_call_limit`](Self::slow_call_limit). Failure rules then count a slow call by its result.
    pub fn slow_call_rate(mut self, threshold: f64, window: Window, minimum_calls: u32) -> Self {
        let rate = build_rate(threshold, window, minimum_calls);
        self.rules.set_rule(RuleConfig::SlowCallRate(rate));
        self
    }

    /// Like [`slow_call_rate`](Self::slow_call_rate), but replaces no rate.
    pub fn add_slow_call_rate(
        mut self,
        threshold: f64,
        window: Window,
        minimum_calls: u32,
    ) -> Self {
        let rate = build_rate(threshold, window, minimum_calls);
        self.rules.add_rule(RuleConfig::SlowCallRate(rate));
        self
    }

    /// Adds a custom failure rule, and keeps earlier ones.
    pub fn rule(mut self, template: impl TripRule + Clone) -> Self {
        let rule = RuleConfig::Custom(RuleTemplate::new(template));
        self.rules.add_rule(rule);
        self
    }

    /// Counts a call as a failure once its latency exceeds `limit`, without cancelling it.
    ///
    /// The circuit detects this at its next call or read. A watched body is timed to its first frame.
    pub fn slow_call_limit(mut self, limit: Duration) -> Self {
        self.slow_call_limit = Some(limit);
        self
    }

    /// Opens the circuit when nearly all calls have no response after a duration that is unusual for
    /// this backend. It needs no timeout and cancels no call, and the success of a stalled call closes
    /// the circuit again.
    ///
    /// Unless set, it is enabled under the default rule, and disabled under an explicit failure rule.
    pub fn stall_detection(mut self, is_enabled: bool) -> Self {
        self.stall_detection = Some(is_enabled);
        self
    }

    /// The minimum latency that [stall detection](Self::stall_detection) can treat as a stall. For a
    /// backend that is normally slower, it uses 3, 9 or 27 times `duration`. The default is 2 s.
    pub fn min_stall_duration(mut self, duration: Duration) -> Self {
        self.min_stall_duration = duration;
        self
    }

    /// Selects how dropped calls count. The default is [`DroppedCalls::Judge`].
    pub fn dropped_calls(mut self, policy: DroppedCalls) -> Self {
        self.dropped_calls = policy;
        self
    }

    /// Sets a fixed open duration: the time from opening to the next probe. A longer
    /// [`Retry-After`](Self::max_retry_after) takes precedence. It replaces a
    /// [`backoff`](Self::backoff).
    ///
    /// By default the open duration is between 250 ms and 10 s: short early in an outage and at a
    /// high call rate, long otherwise.
    pub fn wait(mut self, duration: Duration) -> Self {
        self.wait = OpenDuration::Fixed(duration);
        self
    }

    /// Sets an open duration that starts at `initial`, and is
    /// [multiplied](Self::backoff_multiplier) at each reopening up to `max`. A random fraction of each
    /// duration, at most `jitter` (0 to 1), is subtracted. It replaces a [`wait`](Self::wait).
    ///
    /// The duration resets to `initial` once the circuit has stayed closed for 10 s, or for its last
    /// open duration if that was longer.
    pub fn backoff(mut self, initial: Duration, max: Duration, jitter: f64) -> Self {
        self.wait = OpenDuration::Backoff {
            initial,
            max,
            jitter,
        };
        self
    }

    /// The factor, at least 1, by which the open duration of a [`backoff`](Self::backoff) grows. The
    /// default is 2, and any other value requires `backoff`. Its key in a file is `backoff.multiplier`.
    pub fn backoff_multiplier(mut self, multiplier: f64) -> Self {
        self.backoff_multiplier = multiplier;
        self
    }

    /// The maximum open duration that a backend can request with `Retry-After` or gRPC pushback. The
    /// default is one minute; zero ignores such requests.
    pub fn max_retry_after(mut self, max_delay: Duration) -> Self {
        self.max_retry_after = max_delay;
        self
    }

    /// Admits at most `probe_count` concurrent calls while half-open. Any failed probe reopens the
    /// circuit, unless [`probe_failure_rate`](Self::probe_failure_rate) is set.
    ///
    /// The limit is exact. A job that makes several concurrent calls, as with `try_join!`, needs a
    /// `probe_count` of at least that many: otherwise one call is refused, the job cancels the
    /// others, and no probe completes.
    ///
    /// By default one probe is admitted, more after each success, and an occasional short burst for
    /// such jobs. Three net successes close the circuit, and a failure reopens it only if there are
    /// none. A failure subtracts a third of a success under the default rule, and two under an explicit one.
    pub fn probes(mut self, probe_count: u32) -> Self {
        self.probes = Some(probe_count);
        self
    }

    /// Closes after `success_count` successful probes, and reopens at any failed one. It defaults to
    /// [`probes`](Self::probes) if only that is set. If only this is set, `probes` is 1.
    pub fn successes_to_close(mut self, success_count: u32) -> Self {
        self.successes_to_close = Some(success_count);
        self
    }

    /// Evaluates [`probes`](Self::probes) calls together, as resilience4j does. The circuit reopens
    /// as soon as `threshold` (above 0, up to 1) of that count has failed, and otherwise closes when
    /// all have completed.
    ///
    /// It requires `probes`, and excludes [`successes_to_close`](Self::successes_to_close).
    pub fn probe_failure_rate(mut self, threshold: f64) -> Self {
        self.probe_failure_rate = Some(threshold);
        self
    }

    /// The maximum time for which a probe in flight occupies its slot. The probe is not cancelled,
    /// and its result still counts. A stream that sends no frame for this long after successful
    /// response headers is a success. The default is 10 s.
    ///
    /// Under the default rule with default probes, a slot is usually released sooner: after one open
    /// duration.
    pub fn probe_timeout(mut self, timeout: Duration) -> Self {
        self.probe_timeout = timeout;
        self
    }

    /// After every recovery, raises the ratio of admitted calls linearly from 0 to 1 over `duration`,
    /// for a backend with cold caches. Zero always admits all calls at once.
    ///
    /// By default only an overloaded backend gets a ramp-up, by an adaptive concurrency limit, and
    /// only if no failure rule, open duration or probe count is set.
    pub fn ramp(mut self, duration: Duration) -> Self {
        self.ramp = Some(duration);
        self
    }

    /// The maximum number of circuits that a [keyed](crate::keyed) layer creates from this one. The
    /// default is 10,000.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = max_keys;
        self
    }

    /// The maximum ratio of a pool's endpoints, from 0 to 1, that may be ejected as outliers at once.
    /// The default is two thirds.
    pub fn max_ejection_ratio(mut self, ratio: f64) -> Self {
        self.max_ejection_ratio = ratio;
        self
    }

    /// Admits every call, while states, events and totals show what the circuit would have done.
    pub fn dry_run(mut self, is_enabled: bool) -> Self {
        self.dry_run = is_enabled;
        self
    }
}

fn build_rate(threshold: f64, window: Window, minimum_calls: u32) -> RateConfig {
    RateConfig {
        threshold,
        window,
        minimum_calls,
    }
}
