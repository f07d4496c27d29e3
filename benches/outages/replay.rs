//! Replays a sequence of calls through a breaker.

use crate::call::{Call, ScriptedResult};
use crate::candidates::Candidate;
use crate::client::InFlightCall;
use crate::simulation::run_simulation;

/// What a breaker did with one call.
#[derive(Clone, Copy, PartialEq)]
pub enum Decision {
    Sent,
    Refused,
    /// Sent, and then cancelled by the breaker's own timeout.
    TimedOut,
}

/// Offers `calls`, which are sorted by start time, to a new breaker, and passes each attempt and
/// its decision to `observe`. Returns the peak number of calls in flight.
pub fn replay_calls(
    calls: impl IntoIterator<Item = Call>,
    candidate: &Candidate,
    seed: u64,
    mut observe: impl FnMut(&Call, Decision),
) -> usize {
    run_simulation::<(Call, InFlightCall), _>(seed, |timeline| {
        let mut client = (candidate.build_client)();
        let mut peak_in_flight = 0;
        let mut calls = calls.into_iter().peekable();
        while let Some(next_start) = calls.peek().map(|call| call.start) {
            let call = match timeline.pop_event_before(next_start) {
                Some((call, in_flight_call)) => {
                    in_flight_call.complete_call();
                    if call.result != ScriptedResult::Failure || call.retry_count == 0 {
                        continue;
                    }
                    Call {
                        start: timeline.get_time(),
                        retry_count: call.retry_count - 1,
                        ..call
                    }
                }
                None => calls.next().expect("`peek` returned a call"),
            };
            let limited_call = call.with_timeout(candidate.timeout);
            let Some(in_flight_call) = client.send_call(limited_call.result) else {
                observe(&call, Decision::Refused);
                continue;
            };
            if limited_call.duration < call.duration {
                observe(&call, Decision::TimedOut);
            } else {
                observe(&call, Decision::Sent);
            }
            timeline.schedule_event(call.start + limited_call.duration, (call, in_flight_call));
            peak_in_flight = peak_in_flight.max(timeline.count_events());
        }
        peak_in_flight
    })
}

/// Counts of wrong decisions. They are fractional, so that they can hold a mean of several runs.
#[derive(Clone, Copy, Default)]
pub struct WrongDecisions {
    /// Calls sent during an episode that failed or hung.
    pub failed_count: f64,
    /// Calls that the backend would have served, and that the breaker refused or cancelled.
    pub refused_count: f64,
}

impl WrongDecisions {
    pub fn record_decision(&mut self, call: &Call, decision: Decision) {
        if call.result.will_fail() {
            self.failed_count += f64::from(call.is_in_episode && decision != Decision::Refused);
        } else {
            self.refused_count += f64::from(decision != Decision::Sent);
        }
    }

    pub fn sum_counts(self) -> f64 {
        self.failed_count + self.refused_count
    }
}

/// Counts the good calls, which the backend would have served.
#[derive(Default)]
pub struct GoodCalls {
    pub offered_count: u32,
    refused_count: u32,
}

impl GoodCalls {
    pub fn record_decision(&mut self, call: &Call, decision: Decision) {
        if !call.result.will_fail() {
            self.offered_count += 1;
            self.refused_count += u32::from(decision != Decision::Sent);
        }
    }

    pub fn compute_refused_percent(&self) -> f64 {
        100.0 * f64::from(self.refused_count) / f64::from(self.offered_count)
    }
}
