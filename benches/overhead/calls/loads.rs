//! The traffic patterns that a service is timed under.

use std::hint::black_box;
use std::pin::{Pin, pin};
use std::time::Duration;

use crate::backend::{
    MockRequest, MockService, create_context, poll_to_completion, wait_until_ready,
};
use crate::sampling::Candidate;

#[derive(Clone, Copy)]
pub enum Load {
    Healthy(Threads),
    /// The service is cloned for each call.
    Cloning(Threads),
    /// 10% of calls fail.
    PartialFailure(Threads),
    /// One call in 1,000 is dropped in flight.
    Cancellations(Threads),
    /// 1,000 calls are in flight.
    Concurrent,
    /// Each circuit gets at most 500 calls per second.
    LowRate,
    Refusals,
    RefusalsInTask,
}

/// The number of threads that share one circuit.
#[derive(Clone, Copy)]
pub enum Threads {
    One,
    Two,
}

impl Load {
    /// `build_service` must create a separate circuit on each call.
    pub fn build_candidate<S: MockService>(
        self,
        name: &'static str,
        build_service: impl Fn() -> S,
    ) -> Candidate {
        let service = build_service();
        match self {
            Self::Healthy(threads) => threads.build_candidate(name, service, build_healthy_step),
            Self::Cloning(threads) => threads.build_candidate(name, service, build_cloning_step),
            Self::PartialFailure(threads) => {
                threads.build_candidate(name, service, build_partial_failure_step)
            }
            Self::Cancellations(threads) => {
                threads.build_candidate(name, service, build_cancellation_step)
            }
            Self::Concurrent => Candidate::new(name, build_concurrent_step(service)),
            Self::LowRate => build_low_rate_candidate(name, build_service),
            Self::Refusals => {
                let mut service = service.into_open();
                Candidate::new(name, move || service.assert_refused())
            }
            Self::RefusalsInTask => build_task_refusal_candidate(name, service.into_open()),
        }
    }
}

impl Threads {
    fn build_candidate<S: Clone, Step: FnMut() + Send + 'static>(
        self,
        name: &'static str,
        service: S,
        build_step: impl Fn(S) -> Step,
    ) -> Candidate {
        match self {
            Self::One => Candidate::new(name, build_step(service)),
            Self::Two => Candidate::new_parallel(name, [service.clone(), service].map(build_step)),
        }
    }
}

pub fn build_healthy_candidate(name: &'static str, service: impl MockService) -> Candidate {
    Candidate::new(name, build_healthy_step(service))
}

pub fn build_partial_failure_candidate(name: &'static str, service: impl MockService) -> Candidate {
    Candidate::new(name, build_partial_failure_step(service))
}

fn build_healthy_step(mut service: impl MockService) -> impl FnMut() + Send {
    move || service.assert_admitted(black_box(MockRequest::SUCCESS))
}

fn build_cloning_step(service: impl MockService) -> impl FnMut() + Send {
    move || {
        let mut clone = black_box(&service).clone();
        clone.assert_admitted(black_box(MockRequest::SUCCESS));
    }
}

/// The sequence of failures is too long for a branch predictor to learn.
fn build_partial_failure_step(mut service: impl MockService) -> impl FnMut() + Send {
    let failure_flags = shuffle_indices(250_000).map(|index| index % 10 == 0);
    let mut get_next_flag = cycle_items(failure_flags.collect());
    move || {
        service.assert_admitted(MockRequest {
            key: 0,
            should_fail: get_next_flag(),
        });
    }
}

fn build_cancellation_step(mut service: impl MockService) -> impl FnMut() + Send {
    const CALLS_PER_CANCELLATION: u32 = 1_000;
    let mut call_count = 0;
    move || {
        call_count += 1;
        if call_count < CALLS_PER_CANCELLATION {
            service.assert_admitted(black_box(MockRequest::SUCCESS));
        } else {
            call_count = 0;
            assert_in_flight(pin!(start_successful_call(&mut service)));
        }
    }
}

/// Each step completes the oldest call, and starts a new one in the same allocation.
fn build_concurrent_step(mut service: impl MockService) -> impl FnMut() {
    const IN_FLIGHT_COUNT: usize = 1_000;
    let mut futures = Vec::new();
    for _ in 0..IN_FLIGHT_COUNT {
        let mut future = Box::pin(start_successful_call(&mut service));
        assert_in_flight(future.as_mut());
        futures.push(future);
    }
    let mut index = 0;
    move || {
        let future = &mut futures[index];
        index = (index + 1) % IN_FLIGHT_COUNT;
        assert!(poll_to_completion(future.as_mut()).is_ok());
        future.set(start_successful_call(&mut service));
        assert_in_flight(future.as_mut());
    }
}

#[inline(always)]
fn start_successful_call<S: MockService>(service: &mut S) -> S::Future {
    let service = wait_until_ready(service).unwrap();
    service.call(black_box(MockRequest::SUCCESS))
}

/// Polls `future` once, since some breakers admit a call only on its first poll.
#[inline(always)]
fn assert_in_flight(future: Pin<&mut impl Future>) {
    let poll = black_box(future).poll(&mut create_context());
    assert!(poll.is_pending(), "the call was refused");
}

/// A sample calls each circuit once. There are few enough circuits to stay in the CPU's caches.
fn build_low_rate_candidate<S: MockService>(
    name: &'static str,
    build_service: impl Fn() -> S,
) -> Candidate {
    const CIRCUIT_COUNT: usize = 64;
    const CALL_INTERVAL: Duration = Duration::from_millis(2);
    let mut services: Vec<S> = (0..CIRCUIT_COUNT).map(|_| build_service()).collect();
    Candidate::new_rate_limited(name, CALL_INTERVAL, move || {
        for service in &mut services {
            service.assert_admitted(black_box(MockRequest::SUCCESS));
        }
        CIRCUIT_COUNT
    })
}

fn build_task_refusal_candidate(name: &'static str, service: impl MockService) -> Candidate {
    const CALLS_PER_TASK: usize = 2_000;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    Candidate::new_batched(name, move || {
        let mut service = service.clone();
        let task = runtime.spawn(async move {
            for _ in 0..CALLS_PER_TASK {
                service.assert_refused_in_task().await;
            }
        });
        runtime.block_on(task).unwrap();
        CALLS_PER_TASK
    })
}

/// Returns `0..count` in a fixed pseudo-random order.
pub fn shuffle_indices(count: u32) -> impl Iterator<Item = u32> {
    let mut indices: Vec<u32> = (0..count).collect();
    fastrand::Rng::with_seed(6).shuffle(&mut indices);
    indices.into_iter()
}

/// Returns a closure that yields `items` in order, and wraps around at the end.
pub fn cycle_items<T: Clone>(items: Vec<T>) -> impl FnMut() -> T {
    let mut index = 0;
    move || {
        index = if index + 1 == items.len() {
            0
        } else {
            index + 1
        };
        items[index].clone()
    }
}
