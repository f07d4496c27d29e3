//! `Pool`, beside the `Buffer` and `Balance` that it is built on.

use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PendingRequests};
use tower::{BoxError, Service};
use tower_breaker::CircuitBreakerLayer;
use tower_breaker::classify::Errors;
use tower_breaker::pool::Pool;

use crate::backend::{MockBackend, MockRequest, build_runtime, run_tasks, wait_until_ready};
use crate::row::{BARE, Row};
use crate::sampling::Candidate;
use crate::traffic::Traffic::{self, Healthy, Mixed};

/// The number of calls that are queued before the buffer's task runs.
const CONCURRENT_CALL_COUNT: usize = 32;

pub fn build_rows() -> Vec<Row> {
    vec![
        Row::new("pool of 5, healthy", || build_candidates(5, Healthy)),
        Row::new("pool of 5, mixed", || build_candidates(5, Mixed)),
        Row::new("pool of 1,000, healthy", || {
            build_candidates(1_000, Healthy)
        }),
        Row::new("pool of 1,000, mixed", || build_candidates(1_000, Mixed)),
    ]
}

fn build_candidates(endpoint_count: usize, traffic: Traffic) -> Vec<Candidate> {
    vec![
        build_candidate(BARE, traffic, || {
            let endpoints = (0..endpoint_count)
                .map(|_| PendingRequests::new(MockBackend, CompleteOnResponse::default()));
            let discover = ServiceList::new(Vec::from_iter(endpoints));
            Buffer::new(Balance::new(discover), 1024)
        }),
        build_candidate("Pool", traffic, || {
            let endpoints = (0..endpoint_count).map(|index| (index, MockBackend));
            Pool::from_endpoints(CircuitBreakerLayer::new(Errors), endpoints)
        }),
    ]
}

fn build_candidate<S: Service<MockRequest, Response = u32, Error = BoxError> + 'static>(
    name: &'static str,
    traffic: Traffic,
    build_service: impl FnOnce() -> S,
) -> Candidate {
    let runtime = build_runtime();
    let mut service = runtime.block_on(async { build_service() });
    // The balancer takes in its endpoints over many polls, which the first call must not wait for.
    (0..1_000).for_each(|_| run_tasks(&runtime));
    let (mut get_next_plan, mut calls) = (traffic.create_planner(), Vec::new());
    Candidate::new_batched(name, move || {
        for _ in 0..CONCURRENT_CALL_COUNT {
            let plan = get_next_plan();
            let service = wait_until_ready(&mut service).unwrap();
            calls.push((plan, service.call(plan.build_request(0))));
        }
        run_tasks(&runtime);
        for (plan, future) in calls.drain(..) {
            plan.assert_admitted(future);
        }
        CONCURRENT_CALL_COUNT
    })
}
