//! The request type of Tower's `Retry`, and the function that sends it to a service.

use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tower::{BoxError, Service};

use super::protocol::{Cause, Protocol};
use super::replay::RequestTemplate;
use super::safety::{ResendLimits, StopReason};

/// A `Service` that is `Clone + Send + 'static`, with a `Send` future and response, and an error
/// that converts into `BoxError`.
pub trait AttemptService<Req>:
    Service<Req, Response: Send + 'static, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static
{
}

impl<S, Req> AttemptService<Req> for S where
    S: Service<Req, Response: Send + 'static, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static
{
}

/// The last result that came from a backend, kept in case no later attempt reaches one.
pub(super) type SavedResult<Res> = Arc<Mutex<Option<(Result<Res, BoxError>, Cause)>>>;

/// A request, with the state that passes from each of its attempts to the next.
pub(super) struct Attempt<T, Res> {
    pub(super) template: Arc<T>,
    pub(super) progress: Progress,
    pub(super) saved_result: Option<SavedResult<Res>>,
}

impl<T: RequestTemplate, Res> Attempt<T, Res> {
    pub(super) fn new(template: T, limits: ResendLimits) -> Self {
        Self {
            template: Arc::new(template),
            progress: Progress {
                failure_count: 0,
                sent_count: 0,
                next_delay: Duration::ZERO,
                limits,
            },
            saved_result: None,
        }
    }

    /// Builds the request of an attempt that follows a failure.
    pub(super) fn build_request<C: Protocol<Res>>(&self) -> Result<T::Request, StopReason> {
        let (limits, sent_count) = (self.progress.limits, self.progress.sent_count);
        limits.check_deadline(Duration::ZERO)?;
        // An earlier attempt can have exceeded the body limit during the backoff.
        (self.template.get_body_size()).ok_or(StopReason::NotReplayable)?;
        let time_left = limits.measure_time_left();
        self.template
            .build_request(|headers| C::update_headers(headers, sent_count, time_left))
            .ok_or(StopReason::NotReplayable)
    }
}

impl<T, Res> Clone for Attempt<T, Res> {
    fn clone(&self) -> Self {
        Self {
            template: self.template.clone(),
            progress: self.progress,
            saved_result: self.saved_result.clone(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// The attempts that have failed, skipped ones included.
    pub(super) failure_count: u32,
    /// The failed attempts that were not skipped.
    pub(super) sent_count: u32,
    /// The delay before the next attempt.
    pub(super) next_delay: Duration,
    pub(super) limits: ResendLimits,
}

/// Why an attempt did not call its service. The policy unwraps it, so no caller sees it.
#[derive(Debug)]
pub(super) enum DispatchError {
    Readiness(BoxError),
    Stopped(StopReason),
}

impl fmt::Display for DispatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the attempt was not sent")
    }
}

impl Error for DispatchError {}

/// Includes the wait for readiness, because Tower's `Retry` would return a readiness error without
/// consulting the policy.
pub(super) async fn send_attempt<S: AttemptService<Req>, Req>(
    mut service: S,
    build_request: impl FnOnce() -> Result<Req, StopReason>,
) -> Result<S::Response, BoxError> {
    let wrap_error = |error: S::Error| DispatchError::Readiness(error.into());
    poll_fn(|cx| service.poll_ready(cx).map_err(wrap_error)).await?;
    let future = service.call(build_request().map_err(DispatchError::Stopped)?);
    future.await.map_err(Into::into)
}
