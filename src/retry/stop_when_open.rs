//! Ends a user's retry policy at an open circuit.

use tower::BoxError;
use tower::retry::Policy;

use crate::error::CircuitOpen;

/// A retry policy that stops at [`CircuitOpen`], and otherwise delegates to the inner policy.
///
/// The inner policy never sees the refusal, so it spends no retry budget on it.
///
/// If a retry is refused, the caller gets a plain [`CircuitOpen`] although the backend may have
/// processed an earlier attempt. [`CircuitOpen::earlier_attempts`] counts those attempts.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_breaker::{CircuitBreakerLayer, StopWhenOpen};
///
/// # let policy = ();
/// let stack = ServiceBuilder::new()
///     .retry(StopWhenOpen::new(policy))
///     .layer(CircuitBreakerLayer::http());
/// ```
#[derive(Clone, Debug)]
pub struct StopWhenOpen<P> {
    policy: P,
    /// Tower clones the policy for each request, so this counts the attempts of one request.
    attempt_count: u32,
}

impl<P> StopWhenOpen<P> {
    /// Wraps `policy`.
    pub fn new(policy: P) -> Self {
        Self {
            policy,
            attempt_count: 0,
        }
    }
}

impl<P: Policy<Req, Res, BoxError>, Req, Res> Policy<Req, Res, BoxError> for StopWhenOpen<P> {
    type Future = P::Future;

    fn retry(
        &mut self,
        request: &mut Req,
        result: &mut Result<Res, BoxError>,
    ) -> Option<P::Future> {
        if let Err(error) = result
            && let Some(refusal) = CircuitOpen::find(&**error)
        {
            if self.attempt_count > 0 {
                // Replaced, because a refusal inside another error cannot be mutated.
                *error = Box::new(CircuitOpen {
                    earlier_attempts: refusal.earlier_attempts.saturating_add(self.attempt_count),
                    ..refusal.clone()
                });
            }
            return None;
        }
        self.attempt_count = self.attempt_count.saturating_add(1);
        self.policy.retry(request, result)
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        self.policy.clone_request(request)
    }
}
