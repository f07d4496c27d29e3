//! The methods of `Circuit` that need no Tower service. Each runs the same backend future.

use std::hint::black_box;

use tower::{BoxError, Service};
use tower_breaker::{Circuit, Outcome, Permit, RunError};

use crate::backend::{MockBackend, MockRequest, build_open_circuit, poll_to_completion};
use crate::row::{BARE, Row};
use crate::sampling::Candidate;
use crate::traffic::{CallPlan, Traffic};

pub fn build_rows() -> Vec<Row> {
    vec![
        Row::new("direct, healthy", || build_candidates(Traffic::Healthy)),
        Row::new("direct, mixed", || build_candidates(Traffic::Mixed)),
        Row::new("direct, refused", build_refusal_candidates),
    ]
}

fn build_candidates(traffic: Traffic) -> Vec<Candidate> {
    vec![
        build_candidate(BARE, traffic, |_, plan| {
            plan.assert_admitted(async { call_backend(plan).await });
        }),
        build_candidate("try_acquire", traffic, |circuit, plan| {
            plan.assert_admitted(async {
                let permit = circuit.try_acquire()?;
                record_result(permit, call_backend(plan).await)
            });
        }),
        build_candidate("acquire_permit", traffic, |circuit, plan| {
            plan.assert_admitted(async {
                let permit = circuit.acquire_permit().await;
                record_result(permit, call_backend(plan).await)
            });
        }),
        build_candidate("run_future", traffic, |circuit, plan| {
            plan.assert_admitted(async {
                let result = circuit.run_future(call_backend(plan)).await;
                result.map_err(RunError::flatten)
            });
        }),
        // A closure cannot be cancelled, so such a call succeeds.
        build_candidate("run_closure", traffic, |circuit, plan| {
            let result = circuit.run_closure(|| poll_to_completion(call_backend(plan)));
            assert!(!matches!(result, Err(RunError::Refused(_))));
        }),
    ]
}

fn build_candidate(
    name: &'static str,
    traffic: Traffic,
    run_call: impl Fn(&Circuit, CallPlan) + 'static,
) -> Candidate {
    let (circuit, mut get_next_plan) = (Circuit::default(), traffic.create_planner());
    Candidate::new(name, move || run_call(black_box(&circuit), get_next_plan()))
}

fn build_refusal_candidates() -> Vec<Candidate> {
    let [permits, futures, closures] = [(); 3].map(|()| build_open_circuit());
    let create_future = || MockBackend.call(MockRequest::SUCCESS);
    vec![
        Candidate::new(BARE, || black_box(())),
        Candidate::new("try_acquire", move || {
            assert!(black_box(permits.try_acquire()).is_err());
        }),
        Candidate::new("run_future", move || {
            assert!(poll_to_completion(futures.run_future(create_future())).is_err());
        }),
        Candidate::new("run_closure", move || {
            let result = closures.run_closure(|| poll_to_completion(create_future()));
            assert!(black_box(result).is_err());
        }),
    ]
}

#[inline(always)]
fn call_backend(plan: CallPlan) -> impl Future<Output = Result<u32, BoxError>> {
    MockBackend.call(plan.build_request(0))
}

#[inline(always)]
fn record_result(permit: Permit, result: Result<u32, BoxError>) -> Result<u32, BoxError> {
    permit.record(match result {
        Ok(_) => Outcome::Success,
        Err(_) => Outcome::Failure,
    });
    result
}
