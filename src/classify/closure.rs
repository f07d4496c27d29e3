//! A closure as a classifier.

use std::fmt;

use super::{Classify, ErrorRef};
use crate::circuit::{Outcome, Permit};

/// Builds a classifier from a closure. For HTTP, prefer [`Http::judge`](super::Http::judge), which
/// does not name the body's type: `tokio::spawn` rejects a closure over a type with a lifetime in
/// it, such as `BoxBody<Bytes, BoxError>`, as "not general enough".
///
/// ```
/// use tower_breaker::{CircuitBreakerLayer, Outcome, classify};
///
/// let layer = CircuitBreakerLayer::new(classify::from_fn(|result: Result<&String, _>| {
///     match result {
///         Ok(reply) if reply == "busy" => Outcome::Failure,
///         Ok(_) => Outcome::Success,
///         Err(error) => error.outcome(),
///     }
/// }));
/// ```
pub fn from_fn<F, Res>(classify: F) -> FromFn<F>
where
    F: Fn(Result<&Res, ErrorRef<'_>>) -> Outcome + Clone,
{
    FromFn(classify)
}

/// The classifier that [`from_fn`] returns.
#[derive(Clone, Copy)]
pub struct FromFn<F>(F);

impl<F, Req, Res> Classify<Req, Res> for FromFn<F>
where
    F: Fn(Result<&Res, ErrorRef<'_>>) -> Outcome + Clone,
{
    type Response = Res;

    #[inline]
    fn on_response(self, response: Res, permit: Permit) -> Res {
        permit.record(self.0(Ok(&response)));
        response
    }

    fn on_error(self, error: ErrorRef<'_>, permit: Permit) {
        error.record_as(self.0(Err(error)), permit);
    }
}

impl<F> fmt::Debug for FromFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FromFn").finish_non_exhaustive()
    }
}
