//! What a service does with a call that its circuit will not pass.
//!
//! | Mode | Chosen by | `poll_ready` while open | `call` while open |
//! |---|---|---|---|
//! | [`Refuse`] | default | `Pending` once, then ready | [`CircuitOpen`] |
//! | [`Wait`] | `wait_when_open()`, `per_endpoint()` | `Pending` until a call may pass | [`CircuitOpen`] |
//! | [`Respond`] | `respond_when_open()` | as `Refuse` | 503 or `UNAVAILABLE` |
//! | [`Fallback`] | `fallback(service)` | as `Refuse` | that service's response |
//!
//! In every mode the inner service is neither polled nor called while the circuit is open, except
//! for exempt calls and in a dry run, and a caller that is waiting for the inner service is woken when
//! the circuit opens. A [keyed](crate::keyed) layer always forwards readiness.

use std::convert::Infallible;
use std::error::Error;
use std::fmt;
use std::future::{self, Ready};
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::Response;
use pin_project_lite::pin_project;
use tower::util::Oneshot;
use tower::{BoxError, Service};

use crate::classify::{self, Classify, WatchedBody};
use crate::error::CircuitOpen;
use crate::machine::AdmissionMode;
use crate::outcome::CallerLocation;

pub(super) use self::sealed::{FromInnerError, WhenOpen};

/// Fails the call at once with [`CircuitOpen`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Refuse;

/// Keeps the caller in `poll_ready` until a call may pass.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Wait;

/// Responds with the classifier's [response for a refusal](classify::AnswerRefusal).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Respond;

/// Sends the request to a clone of another service.
#[derive(Clone, Debug)]
pub struct Fallback<F>(pub(crate) F);

mod sealed {
    use super::{AdmissionMode, CallerLocation, CircuitOpen, Classify, Error};

    pub trait WhenOpen<Req, Res, C: Classify<Req, Res>> {
        const MODE: AdmissionMode = AdmissionMode::FailFast;
        const CALLER_LOCATION: CallerLocation = CallerLocation::Local;
        type Error;
        type Future: Future<Output = Result<C::Response, Self::Error>>;

        fn handle_refusal(&self, refusal: CircuitOpen, request: Req, classifier: C)
        -> Self::Future;

        fn build_error_future(error: Self::Error) -> Self::Future;
    }

    /// The breaker's error, made from the inner service's.
    #[diagnostic::on_unimplemented(
        message = "this circuit breaker cannot pass on an error of type `{E}`",
        note = "`respond_when_open()` needs a service whose error is `Infallible`, as in axum and tonic servers"
    )]
    pub trait FromInnerError<E> {
        fn from_inner_error(error: E) -> Self;

        fn as_error(&self) -> &(dyn Error + 'static);
    }

    #[diagnostic::on_unimplemented(
        message = "the fallback gives `{Self}`, but the primary service gives `{Res}`"
    )]
    pub trait IntoResponse<Res> {
        fn into_response(self) -> Res;
    }
}

impl<E: Into<BoxError>> FromInnerError<E> for BoxError {
    #[inline]
    fn from_inner_error(error: E) -> Self {
        error.into()
    }

    #[inline]
    fn as_error(&self) -> &(dyn Error + 'static) {
        &**self
    }
}

impl FromInnerError<Infallible> for Infallible {
    fn from_inner_error(error: Infallible) -> Self {
        error
    }

    fn as_error(&self) -> &(dyn Error + 'static) {
        self
    }
}

impl<Res> sealed::IntoResponse<Res> for Res {
    fn into_response(self) -> Res {
        self
    }
}

/// A fallback with no breaker of its own gives a plain body where callers expect a watched one.
impl<B> sealed::IntoResponse<Response<WatchedBody<B>>> for Response<B> {
    fn into_response(self) -> Response<WatchedBody<B>> {
        self.map(WatchedBody::new_untracked)
    }
}

impl<Req, Res, C: Classify<Req, Res>> WhenOpen<Req, Res, C> for Refuse {
    type Error = BoxError;
    type Future = Refused<C::Response>;

    #[inline]
    fn handle_refusal(&self, refusal: CircuitOpen, _: Req, classifier: C) -> Self::Future {
        Refused::new(classifier.on_refusal(refusal))
    }

    fn build_error_future(error: BoxError) -> Self::Future {
        Refused::new(error)
    }
}

impl<Req, Res, C: Classify<Req, Res>> WhenOpen<Req, Res, C> for Wait {
    const MODE: AdmissionMode = AdmissionMode::Wait(None);
    type Error = BoxError;
    type Future = Refused<C::Response>;

    fn handle_refusal(&self, refusal: CircuitOpen, request: Req, classifier: C) -> Self::Future {
        Refuse.handle_refusal(refusal, request, classifier)
    }

    fn build_error_future(error: BoxError) -> Self::Future {
        Refused::new(error)
    }
}

impl<Req, Res, C> WhenOpen<Req, Res, C> for Respond
where
    C: Classify<Req, Res> + classify::AnswerRefusal<C::Response>,
{
    const CALLER_LOCATION: CallerLocation = CallerLocation::Remote;
    type Error = Infallible;
    type Future = Ready<Result<C::Response, Infallible>>;

    fn handle_refusal(&self, refusal: CircuitOpen, _: Req, classifier: C) -> Self::Future {
        future::ready(Ok(classifier.respond(refusal)))
    }

    fn build_error_future(error: Infallible) -> Self::Future {
        match error {}
    }
}

impl<Req, Res, C, F> WhenOpen<Req, Res, C> for Fallback<F>
where
    C: Classify<Req, Res>,
    F: Service<Req> + Clone,
    F::Response: sealed::IntoResponse<C::Response>,
    F::Error: Into<BoxError>,
{
    type Error = BoxError;
    type Future = FallingBack<Oneshot<F, Req>, C::Response>;

    fn handle_refusal(&self, _: CircuitOpen, request: Req, _: C) -> Self::Future {
        FallingBack {
            call: Some(Oneshot::new(self.0.clone(), request)),
            error: Refused::new_empty(),
        }
    }

    fn build_error_future(error: BoxError) -> Self::Future {
        FallingBack {
            call: None,
            error: Refused::new(error),
        }
    }
}

/// The part of a [`ResponseFuture`](crate::ResponseFuture) that gives a refusal's error.
pub struct Refused<Res> {
    error: Option<BoxError>,
    response: PhantomData<fn() -> Res>,
}

impl<Res> Refused<Res> {
    #[inline]
    fn new(error: BoxError) -> Self {
        Self {
            error: Some(error),
            response: PhantomData,
        }
    }

    fn new_empty() -> Self {
        Self {
            error: None,
            response: PhantomData,
        }
    }
}

impl<Res> Future for Refused<Res> {
    type Output = Result<Res, BoxError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(Err(self.error.take().expect("polled after it was ready")))
    }
}

impl<Res> fmt::Debug for Refused<Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refused").field(&self.error).finish()
    }
}

pin_project! {
    /// The part of a [`ResponseFuture`](crate::ResponseFuture) that calls a fallback.
    pub struct FallingBack<F, Res> {
        #[pin]
        call: Option<F>,
        error: Refused<Res>,
    }
}

impl<F, Res, FallbackRes, E> Future for FallingBack<F, Res>
where
    F: Future<Output = Result<FallbackRes, E>>,
    FallbackRes: sealed::IntoResponse<Res>,
    E: Into<BoxError>,
{
    type Output = Result<Res, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.call.as_pin_mut() {
            Some(call) => call
                .poll(cx)
                .map_ok(FallbackRes::into_response)
                .map_err(Into::into),
            None => Pin::new(this.error).poll(cx),
        }
    }
}

impl<F, Res> fmt::Debug for FallingBack<F, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FallingBack").finish_non_exhaustive()
    }
}
