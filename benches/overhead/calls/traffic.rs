//! The sequence of results that a feature is timed with, for any request type.

use std::hint::black_box;
use std::pin::pin;
use std::task::Poll;

use tower::BoxError;

use crate::backend::{BackendError, MockRequest, create_context, poll_to_completion};
use crate::loads::{cycle_items, shuffle_indices};

#[derive(Clone, Copy)]
pub enum Traffic {
    Healthy,
    /// 10% of calls fail, and one in 1,000 is dropped in flight.
    Mixed,
}

/// How one call is to end.
#[derive(Clone, Copy, PartialEq)]
pub enum CallPlan {
    Succeed,
    Fail,
    Cancel,
}

impl Traffic {
    /// Returns a closure that yields the plan of each call.
    pub fn create_planner(self) -> impl FnMut() -> CallPlan {
        let plans = shuffle_indices(250_000).map(|index| match (self, index % 1_000) {
            (Self::Mixed, 0) => CallPlan::Cancel,
            (Self::Mixed, 1..=100) => CallPlan::Fail,
            _ => CallPlan::Succeed,
        });
        cycle_items(plans.collect())
    }
}

impl CallPlan {
    #[inline]
    pub fn build_request(self, key: u32) -> MockRequest {
        MockRequest {
            key,
            should_fail: self == Self::Fail,
        }
    }

    /// Returns the output of `future`, or `None` if it was cancelled in flight.
    #[inline(always)]
    pub fn run_future<F: Future>(self, future: F) -> Option<F::Output> {
        if self != Self::Cancel {
            return Some(poll_to_completion(future));
        }
        match black_box(pin!(future)).poll(&mut create_context()) {
            Poll::Ready(refusal) => Some(refusal),
            Poll::Pending => None,
        }
    }

    /// Runs `future`, and returns whether the call reached the backend.
    #[inline(always)]
    pub fn check_admitted(self, future: impl Future<Output = Result<u32, BoxError>>) -> bool {
        match self.run_future(future) {
            Some(Ok(_)) => assert!(self == Self::Succeed),
            Some(Err(error)) => return error.is::<BackendError>(),
            None => {}
        }
        true
    }

    #[inline(always)]
    pub fn assert_admitted(self, future: impl Future<Output = Result<u32, BoxError>>) {
        assert!(self.check_admitted(future), "the call was refused");
    }
}
