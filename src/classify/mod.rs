//! Classifiers decide which results count as failures of the backend.
//!
//! | Classifier | Failure | Ignored | Success |
//! |---|---|---|---|
//! | [`Errors`] | `Err` | | `Ok` |
//! | [`Http`] | errors; 5xx but 501 and 505 | 429 | the rest |
//! | `Grpc` | errors; five codes; a proxy's 5xx; no status | `RESOURCE_EXHAUSTED` | the rest |
//! | [`from_fn`] | as the closure returns | | |
//!
//! The built-in classifiers ignore client-side errors: see [`ErrorRef::outcome`].
//! For any other protocol, implement [`Classify`].

mod body;
mod body_classifier;
mod caller_error;
mod classification;
mod closure;
mod error_ref;
#[cfg(feature = "tonic")]
mod grpc;
#[cfg(feature = "tonic")]
mod grpc_caller_error;
#[cfg(feature = "tonic")]
mod grpc_code;
#[cfg(feature = "tonic")]
mod grpc_content_type;
#[cfg(feature = "tonic")]
mod grpc_status;
#[cfg(feature = "tonic")]
mod grpc_web;
pub(crate) mod head;
mod http;
mod http_with_body;
mod overrides;
pub(crate) mod retry_after;

use tower::BoxError;

pub use self::body::WatchedBody;
pub(crate) use self::classification::Classification;
pub use self::closure::{FromFn, from_fn};
pub use self::error_ref::ErrorRef;
#[cfg(feature = "tonic")]
pub use self::grpc::Grpc;
pub use self::head::RequestHead;
pub use self::http::Http;
pub use self::http_with_body::HttpWithBody;
use crate::circuit::{Outcome, Permit};
use crate::error::CircuitOpen;

/// Classifies the results of a service that takes `Req` and returns `Res`.
///
/// Each call gets its own clone, which sees the request and then the response or the error. It
/// receives the call's [`Permit`], and may keep it to record the outcome later, such as at the end
/// of a stream.
///
/// ```
/// use tower_breaker::classify::{Classify, Tracking};
/// use tower_breaker::{CircuitBreakerLayer, Outcome, Permit};
///
/// #[derive(Clone)]
/// struct ReplyClassifier;
///
/// impl Classify<String, String> for ReplyClassifier {
///     type Response = String;
///
///     fn on_request(&mut self, command: &String) -> Tracking {
///         if command == "PING" { Tracking::Exempt } else { Tracking::Counted }
///     }
///
///     fn on_response(self, reply: String, permit: Permit) -> String {
///         let is_busy = reply.starts_with("-BUSY");
///         permit.record(if is_busy { Outcome::Failure } else { Outcome::Success });
///         reply
///     }
/// }
///
/// let layer = CircuitBreakerLayer::new(ReplyClassifier);
/// ```
///
/// # When a classifier does not fit
///
/// The breaker is then no `Service`, and a method call on it says only that. Call the method by its
/// path, and the compiler says why: "`Http` cannot classify a service that takes `u8` and gives
/// `u8`".
///
/// ```compile_fail,E0277
/// # use tower::{Layer, ServiceExt};
/// # use tower_breaker::CircuitBreakerLayer;
/// # let echo = tower::service_fn(async |number: u8| Ok::<_, std::io::Error>(number));
/// let call = ServiceExt::oneshot(CircuitBreakerLayer::http().layer(echo), 1u8);
/// ```
///
/// [`Errors`] fits any service:
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # use tower_breaker::{CircuitBreakerLayer, classify::Errors};
/// # let echo = tower::service_fn(async |number: u8| Ok::<_, std::io::Error>(number));
/// let call = ServiceExt::oneshot(CircuitBreakerLayer::new(Errors).layer(echo), 1u8);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot classify a service that takes `{Req}` and gives `{Res}`",
    label = "this circuit breaker's classifier does not fit the service under it",
    note = "`CircuitBreakerLayer::http()` fits `http` types, and reqwest's with the `reqwest` feature",
    note = "`CircuitBreakerLayer::new(classify::Errors)` fits any service",
    note = "a closure for `classify::from_fn` takes `Result<&{Res}, ErrorRef<'_>>`"
)]
pub trait Classify<Req, Res>: Clone {
    /// The type that the caller receives: `Res`, or a wrapper that tracks the response body.
    type Response;

    /// Inspects `request` before admission, and may store what it needs in `self`.
    #[inline]
    fn on_request(&mut self, request: &Req) -> Tracking {
        let _ = request;
        Tracking::Counted
    }

    /// Records the outcome of a response, now or later.
    fn on_response(self, response: Res, permit: Permit) -> Self::Response;

    /// Records the outcome of an error, by default its [`outcome`](ErrorRef::outcome). An error
    /// from `poll_ready` has no preceding `on_request`.
    fn on_error(self, error: ErrorRef<'_>, permit: Permit) {
        error.record_as(error.outcome(), permit);
    }

    /// Builds the error for a refused call. [`CircuitOpen::find`] must find `refusal` in it.
    #[inline]
    fn on_refusal(self, refusal: CircuitOpen) -> BoxError {
        refusal.into()
    }
}

/// A classifier that can respond to a refused call in its own protocol, for
/// [`respond_when_open`](crate::CircuitBreakerLayer::respond_when_open).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot make a `{Res}` for a refused call",
    note = "`respond_when_open()` needs `http()` or `grpc()`, and a response body that is `Default`"
)]
pub trait AnswerRefusal<Res> {
    /// Builds the response for `refusal`.
    fn respond(self, refusal: CircuitOpen) -> Res;
}

/// Whether a call is subject to the circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tracking {
    /// The circuit may refuse the call, and counts its result.
    Counted,
    /// The result is not counted, and even an open circuit admits the call if the inner service is
    /// ready. A layer that waits when open delays it too, since `poll_ready` receives no request.
    Exempt,
}

/// For any service: `Err` is a failure and `Ok` is a success.
#[derive(Clone, Copy, Debug, Default)]
pub struct Errors;

impl<Req, Res> Classify<Req, Res> for Errors {
    type Response = Res;

    #[inline(always)]
    fn on_response(self, response: Res, permit: Permit) -> Res {
        permit.record(Outcome::Success);
        response
    }
}
