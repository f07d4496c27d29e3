//! A minimal breaker for two peers, independent of this crate's settings: resilience4j evaluates
//! its probes as a batch, and Linkerd resets its backoff as soon as it closes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;
use tower::service_fn;

use crate::client::{Client, call_backend};

/// At least `failure_count` failures in a full window of `call_count` calls.
#[derive(Clone, Copy)]
pub struct FailureThreshold {
    failure_count: usize,
    call_count: usize,
}

impl FailureThreshold {
    pub fn new(failure_count: usize, call_count: usize) -> Self {
        Self {
            failure_count,
            call_count,
        }
    }
}

pub struct ModelSettings {
    /// Applies to the latest calls.
    pub open_threshold: FailureThreshold,
    /// Applies to one batch of probes.
    pub reopen_threshold: FailureThreshold,
    /// Doubles at each reopening.
    pub initial_wait: Duration,
    pub max_wait: Duration,
}

/// Returns a client whose breaker follows `settings` and ignores dropped calls.
pub fn build_client(settings: ModelSettings) -> Client {
    let breaker = Rc::new(RefCell::new(Breaker {
        wait: settings.initial_wait,
        settings,
        state: State::Closed,
        generation: 0,
        window: VecDeque::new(),
        failure_count: 0,
        in_flight_count: 0,
    }));
    Client::new(service_fn(move |result| {
        let generation = breaker.borrow_mut().admit_call();
        let permit = generation.map(|generation| Permit {
            breaker: Rc::clone(&breaker),
            generation,
            is_failure: None,
        });
        async move {
            let mut permit = permit.ok_or(std::fmt::Error)?;
            let response = call_backend(result).await;
            permit.is_failure = Some(response.is_err());
            response
        }
    }))
}

enum State {
    Closed,
    Open { until: Instant },
    HalfOpen,
}

struct Breaker {
    settings: ModelSettings,
    state: State,
    wait: Duration,
    /// Counts state transitions. The fields below cover only calls admitted since the last one.
    generation: u64,
    window: VecDeque<bool>,
    failure_count: usize,
    in_flight_count: usize,
}

impl Breaker {
    fn admit_call(&mut self) -> Option<u64> {
        let probe_count = self.in_flight_count + self.window.len();
        match self.state {
            State::Open { until } if Instant::now() < until => return None,
            State::Open { .. } => self.enter_state(State::HalfOpen),
            State::HalfOpen if probe_count == self.settings.reopen_threshold.call_count => {
                return None;
            }
            State::HalfOpen | State::Closed => {}
        }
        self.in_flight_count += 1;
        Some(self.generation)
    }

    fn record_result(&mut self, is_failure: bool) {
        let (threshold, next_wait) = match self.state {
            State::HalfOpen => (self.settings.reopen_threshold, self.wait * 2),
            _ => (self.settings.open_threshold, self.settings.initial_wait),
        };
        self.window.push_back(is_failure);
        self.failure_count += usize::from(is_failure);
        if self.window.len() > threshold.call_count && self.window.pop_front() == Some(true) {
            self.failure_count -= 1;
        }
        if self.window.len() < threshold.call_count {
            return;
        }
        if self.failure_count >= threshold.failure_count {
            self.wait = next_wait.min(self.settings.max_wait);
            let until = Instant::now() + self.wait;
            self.enter_state(State::Open { until });
        } else if matches!(self.state, State::HalfOpen) {
            self.enter_state(State::Closed);
        }
    }

    fn enter_state(&mut self, state: State) {
        self.state = state;
        self.generation += 1;
        self.window.clear();
        self.failure_count = 0;
        self.in_flight_count = 0;
    }
}

struct Permit {
    breaker: Rc<RefCell<Breaker>>,
    generation: u64,
    is_failure: Option<bool>,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut breaker = self.breaker.borrow_mut();
        if breaker.generation == self.generation {
            breaker.in_flight_count -= 1;
            if let Some(is_failure) = self.is_failure {
                breaker.record_result(is_failure);
            }
        }
    }
}
