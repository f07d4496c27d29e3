//! The future of a call with retries.
//!
//! It polls the first attempt itself and starts Tower's `Retry` at the first failure. Passing every
//! request through `Retry` would nearly double the overhead of a success, in moves of the request.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::BoxError;

use super::attempt::{Attempt, AttemptService};
use super::policy::{AttemptPolicy, BoxedFuture};
use super::protocol::{AttemptFailure, Protocol};
use super::replay::RequestTemplate;
use super::safety::ResendLimits;
use super::strategy::{RetryStrategy, Shared};
use crate::classify::ErrorRef;
use crate::shards::ShardedArc;

pin_project! {
    /// The future of a [`Retry`](super::Retry) call. Dropping it cancels the attempt in flight.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, C, T, F, Res> {
        #[pin]
        pub(super) first_attempt: Option<F>,
        pub(super) retries: Option<BoxedFuture<Res>>,
        pub(super) inner: S,
        pub(super) shared: ShardedArc<Shared<C>>,
        pub(super) template: Option<T>,
        pub(super) limits: ResendLimits,
    }
}

impl<S, C, T> Future for ResponseFuture<S, C, T, S::Future, S::Response>
where
    T: RequestTemplate,
    S: AttemptService<T::Request>,
    C: Protocol<S::Response>,
{
    type Output = Result<S::Response, BoxError>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(future) = this.first_attempt.as_mut().as_pin_mut() {
            let classifier = &this.shared.rules.classifier;
            let (mut result, failure) = match ready!(future.poll(cx)) {
                Ok(response) => match classifier.find_response_failure(&response) {
                    None => return Poll::Ready(Ok(response)),
                    Some(failure) => (Ok(response), failure),
                },
                Err(error) => {
                    let error = error.into();
                    match classifier.find_error_failure(ErrorRef::new(&*error)) {
                        None => return Poll::Ready(Err(error)),
                        Some(failure) => (Err(error), failure),
                    }
                }
            };
            // A completed future can hold a permit that the next attempt needs.
            this.first_attempt.set(None);
            let template = this.template.take().expect("polled after it was ready");
            let attempt = Attempt::new(template, *this.limits);
            *this.retries = start_retries(this.inner, this.shared, attempt, &mut result, failure);
            if this.retries.is_none() {
                return Poll::Ready(result);
            }
        }
        let retries = this.retries.as_mut();
        (retries
            .expect("`ResponseFuture` polled after completion")
            .as_mut())
        .poll(cx)
    }
}

#[cold]
fn start_retries<S, C, T>(
    inner: &S,
    shared: &ShardedArc<Shared<C>>,
    mut attempt: Attempt<T, S::Response>,
    result: &mut Result<S::Response, BoxError>,
    failure: AttemptFailure,
) -> Option<BoxedFuture<S::Response>>
where
    T: RequestTemplate,
    S: AttemptService<T::Request>,
    C: Protocol<S::Response>,
{
    let mut policy = AttemptPolicy(RetryStrategy::new(shared.clone()));
    policy
        .schedule_retry(&mut attempt, result, failure)
        .then(|| {
            let inner = inner.clone();
            policy.run_attempts(attempt, move |_| inner.clone())
        })
}

impl<S, C, T, F, Res> fmt::Debug for ResponseFuture<S, C, T, F, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
