//! The policy for Tower's `Retry`, which serves both retries and failover.

use std::future::{Ready, ready};
use std::pin::Pin;
use std::sync::Mutex;
use std::time::Duration;
use std::{fmt, mem};

use tower::retry::{Policy, Retry};
use tower::{BoxError, Service, service_fn};

use super::attempt::{Attempt, AttemptService, DispatchError, Progress, send_attempt};
use super::protocol::{AttemptFailure, Protocol};
use super::replay::RequestTemplate;
use super::safety::{SafetyRules, StopReason};
use super::telemetry;
use crate::classify::ErrorRef;
use crate::sync::ignore_poison;

/// Tower's future has trait bounds on its type, which `tokio::spawn` cannot prove for a boxed
/// service. This type erases them.
pub(super) type BoxedFuture<Res> = Pin<Box<dyn Future<Output = Result<Res, BoxError>> + Send>>;

/// What retries and failover do differently. Tower clones it for each request.
pub(super) trait Strategy: Clone + Send + 'static {
    type Classifier;

    fn get_rules(&self) -> &SafetyRules<Self::Classifier>;

    /// Sees every failure, also one that the safety rules then make final.
    fn record_failure(&mut self, _failure: &AttemptFailure, _progress: Progress) {}

    /// Returns the delay before the next attempt.
    fn schedule_attempt(
        &mut self,
        failure: &AttemptFailure,
        progress: Progress,
    ) -> Result<Duration, StopReason>;
}

#[derive(Clone)]
pub(super) struct AttemptPolicy<St>(pub(super) St);

impl<St, T, Res> Policy<Attempt<T, Res>, Res, BoxError> for AttemptPolicy<St>
where
    St: Strategy<Classifier: Protocol<Res>>,
    T: RequestTemplate,
{
    /// The dispatcher of `run_attempts` waits for the backoff.
    type Future = Ready<()>;

    fn retry(
        &mut self,
        attempt: &mut Attempt<T, Res>,
        result: &mut Result<Res, BoxError>,
    ) -> Option<Ready<()>> {
        if let Err(error) = result
            && let Some(&DispatchError::Stopped(reason)) = error.downcast_ref()
        {
            self.stop_attempts(attempt, result, reason);
            return None;
        }
        let failure = self.find_failure(result)?;
        self.schedule_retry(attempt, result, failure)
            .then(|| ready(()))
    }

    fn clone_request(&mut self, attempt: &Attempt<T, Res>) -> Option<Attempt<T, Res>> {
        Some(attempt.clone())
    }
}

impl<St: Strategy> AttemptPolicy<St> {
    /// Returns `None` if `result` is final.
    #[inline]
    pub(super) fn find_failure<Res>(&self, result: &Result<Res, BoxError>) -> Option<AttemptFailure>
    where
        St::Classifier: Protocol<Res>,
    {
        let classifier = &self.0.get_rules().classifier;
        match result {
            Ok(response) => classifier.find_response_failure(response),
            Err(error) if error.is::<DispatchError>() => Some(AttemptFailure::READINESS_ERROR),
            Err(error) => classifier.find_error_failure(ErrorRef::new(&**error)),
        }
    }

    /// Runs `attempt` and those that follow. `clone_service` takes the index of an attempt.
    pub(super) fn run_attempts<S, T>(
        self,
        attempt: Attempt<T, S::Response>,
        clone_service: impl Fn(usize) -> S + Clone + Send + 'static,
    ) -> BoxedFuture<S::Response>
    where
        St::Classifier: Protocol<S::Response>,
        T: RequestTemplate,
        S: AttemptService<T::Request>,
    {
        let dispatcher = service_fn(move |attempt: Attempt<T, S::Response>| {
            let service = clone_service(attempt.progress.failure_count as usize);
            async move {
                if !attempt.progress.next_delay.is_zero() {
                    tokio::time::sleep(attempt.progress.next_delay).await;
                }
                send_attempt(service, || attempt.build_request::<St::Classifier>()).await
            }
        });
        Box::pin(Retry::new(self, dispatcher).call(attempt))
    }

    /// Returns whether another attempt follows. If not, `result` is the caller's result.
    pub(super) fn schedule_retry<T: RequestTemplate, Res>(
        &mut self,
        attempt: &mut Attempt<T, Res>,
        result: &mut Result<Res, BoxError>,
        failure: AttemptFailure,
    ) -> bool {
        attempt.progress.failure_count += 1;
        attempt.progress.sent_count += u32::from(!failure.is_skip());
        if !failure.is_skip() || attempt.saved_result.is_none() {
            // Tower discards the placeholder, or `stop_attempts` overwrites it.
            let result = mem::replace(result, Err(create_placeholder()));
            let saved = (result.map_err(unwrap_readiness_error), failure.cause);
            attempt.saved_result = Some(Mutex::new(Some(saved)).into());
        }
        self.0.record_failure(&failure, attempt.progress);
        let body_size = attempt.template.get_body_size();
        let delay = (self.0.get_rules())
            .check_resend(attempt.progress.limits, body_size, failure.delivery)
            .and_then(|()| self.0.schedule_attempt(&failure, attempt.progress));
        match delay {
            Ok(delay) => attempt.progress.next_delay = delay,
            Err(reason) => self.stop_attempts(attempt, result, reason),
        }
        delay.is_ok()
    }

    /// Sets `result` to that of the last attempt that was not skipped, or else of the first.
    fn stop_attempts<T, Res>(
        &self,
        attempt: &Attempt<T, Res>,
        result: &mut Result<Res, BoxError>,
        reason: StopReason,
    ) {
        if let Some(slot) = &attempt.saved_result
            && let Some((saved, cause)) = ignore_poison(slot.lock()).take()
        {
            *result = saved;
            let name = self.0.get_rules().name.as_deref();
            telemetry::record_stop(name, attempt.progress.failure_count, cause, reason);
        }
    }
}

/// A zero-sized error, which fills a slot whose value was moved out.
fn create_placeholder() -> BoxError {
    fmt::Error.into()
}

fn unwrap_readiness_error(mut error: BoxError) -> BoxError {
    match error.downcast_mut() {
        Some(DispatchError::Readiness(inner)) => mem::replace(inner, create_placeholder()),
        _ => error,
    }
}
