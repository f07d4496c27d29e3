//! Runs a future or a closure as one call, without Tower.

use std::future::poll_fn;
use std::pin::pin;

use tokio::task::coop;

use super::Circuit;
use crate::error::RunError;
use crate::outcome::Outcome;

impl Circuit {
    /// Awaits `future` as one call, in which `Err` is a failure. If the circuit refuses the call,
    /// `future` is dropped without being polled.
    ///
    /// ```
    /// use tower_breaker::{Circuit, RunError};
    ///
    /// # async fn query_database() -> std::io::Result<u32> { Ok(7) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let circuit = Circuit::default();
    /// match circuit.run_future(query_database()).await {
    ///     Ok(row_count) => println!("{row_count} rows"),
    ///     Err(RunError::Refused(refusal)) => println!("not sent: {refusal}"),
    ///     Err(RunError::Inner(error)) => println!("failed: {}", error.kind()),
    /// }
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the circuit refuses the call, or `future` gives an error.
    pub fn run_future<T, E>(
        &self,
        future: impl IntoFuture<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, RunError<E>>> {
        self.run_future_with(future, classify_result)
    }

    /// Like [`run_future`](Self::run_future), with `classify` to give the result's outcome.
    ///
    /// # Errors
    ///
    /// If the circuit refuses the call, or `future` gives an error.
    pub async fn run_future_with<T, E>(
        &self,
        future: impl IntoFuture<Output = Result<T, E>>,
        classify: impl FnOnce(&Result<T, E>) -> Outcome,
    ) -> Result<T, RunError<E>> {
        let mut permit = match self.try_acquire() {
            Ok(permit) => permit,
            Err(refusal) => {
                // Nothing else would make a loop of refusals yield.
                coop::consume_budget().await;
                return Err(RunError::Refused(refusal));
            }
        };
        permit.ignore_owner_panics();
        let mut future = pin!(future.into_future());
        let result = poll_fn(|cx| permit.run_with_panic_guard(|| future.as_mut().poll(cx))).await;
        permit.record(classify(&result));
        result.map_err(RunError::Inner)
    }

    /// Runs `closure` as one call, in which `Err` is a failure. It needs no runtime.
    ///
    /// # Errors
    ///
    /// If the circuit refuses the call, or `closure` returns an error.
    #[inline]
    pub fn run_closure<T, E>(
        &self,
        closure: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, RunError<E>> {
        self.run_closure_with(closure, classify_result)
    }

    /// Like [`run_closure`](Self::run_closure), with `classify` to give the result's outcome.
    ///
    /// # Errors
    ///
    /// If the circuit refuses the call, or `closure` returns an error.
    #[inline]
    pub fn run_closure_with<T, E>(
        &self,
        closure: impl FnOnce() -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> Outcome,
    ) -> Result<T, RunError<E>> {
        let permit = self.try_acquire().map_err(RunError::Refused)?;
        let result = closure();
        permit.record(classify(&result));
        result.map_err(RunError::Inner)
    }
}

fn classify_result<T, E>(result: &Result<T, E>) -> Outcome {
    if result.is_ok() {
        Outcome::Success
    } else {
        Outcome::Failure
    }
}
