//! The retry rules of HTTP.

use http::StatusCode;

use super::{AttemptFailure, Cause, Delivery, Protocol};
use crate::classify::head::HttpResponse;
use crate::classify::{ErrorRef, Http};
use crate::outcome::{FailureKind, Outcome};

#[diagnostic::do_not_recommend]
impl<Res: HttpResponse> Protocol<Res> for Http {
    const HAS_REDIRECTS: bool = true;

    #[inline]
    fn find_response_failure(&self, response: &Res) -> Option<AttemptFailure> {
        let classification = self.classify_head(response);
        let outcome = classification.outcome?;
        if outcome == Outcome::Success {
            return None;
        }
        let (status, _, extensions) = response.get_head();
        if let Some(refusal) = extensions.get() {
            return Some(AttemptFailure::from_refusal(refusal));
        }
        // The breaker ignores 429, but a later attempt or another provider may succeed.
        let is_retryable = outcome == Outcome::Failure || status == StatusCode::TOO_MANY_REQUESTS;
        is_retryable.then_some(AttemptFailure {
            cause: Cause::Failure(FailureKind::HttpStatus(status.as_u16())),
            delivery: Delivery::Unknown,
            retry_after: classification.retry_after,
        })
    }

    fn find_error_failure(&self, error: ErrorRef<'_>) -> Option<AttemptFailure> {
        AttemptFailure::from_error(error, error.outcome() == Outcome::Failure)
    }
}
