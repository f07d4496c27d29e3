//! A mock backend, and a client that polls its calls manually.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use tower::util::UnsyncBoxService;
use tower::{BoxError, Service};

use crate::call::ScriptedResult;

/// Responds on the second poll, so the simulation controls the latency.
pub fn call_backend(result: ScriptedResult) -> impl Future<Output = Result<(), BoxError>> {
    let mut has_started = false;
    poll_fn(
        move |_| match (std::mem::replace(&mut has_started, true), result) {
            (true, ScriptedResult::Success) => Poll::Ready(Ok(())),
            (true, ScriptedResult::Failure) => Poll::Ready(Err(std::fmt::Error.into())),
            _ => Poll::Pending,
        },
    )
}

type Stack = UnsyncBoxService<ScriptedResult, (), BoxError>;

/// A service stack that ends in [`call_backend`].
pub struct Client(Stack);

impl Client {
    pub fn new(
        service: impl Service<ScriptedResult, Response = (), Error = BoxError> + 'static,
    ) -> Self {
        Self(Stack::new(service))
    }

    /// Starts a call, or returns `None` if the breaker refuses it.
    pub fn send_call(&mut self, result: ScriptedResult) -> Option<InFlightCall> {
        let mut cx = Context::from_waker(Waker::noop());
        // An open circuit returns `Pending` once before it is ready to refuse the call.
        let is_ready = (0..2).any(|_| matches!(self.0.poll_ready(&mut cx), Poll::Ready(Ok(()))));
        assert!(is_ready, "the service was not ready on the second poll");

        let mut response = self.0.call(result);
        let is_admitted = response.poll_unpin(&mut cx).is_pending();
        is_admitted.then_some(InFlightCall { result, response })
    }
}

/// A call that has reached the backend.
pub struct InFlightCall {
    result: ScriptedResult,
    response: <Stack as Service<ScriptedResult>>::Future,
}

impl InFlightCall {
    /// Polls the response, or drops the call if its scripted result has no response.
    pub fn complete_call(self) {
        if let ScriptedResult::Success | ScriptedResult::Failure = self.result {
            let response = self.response.now_or_never().expect("the response is due");
            assert_eq!(response.is_ok(), self.result == ScriptedResult::Success);
        }
    }
}
