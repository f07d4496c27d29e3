//! Classifies HTTP responses.

use std::sync::Arc;

use http::header::RETRY_AFTER;
use http::{HeaderMap, Response, StatusCode};

use super::head::{HttpRequest, HttpResponse, RequestHead, classify_default_status};
use super::overrides::Overrides;
use super::retry_after::parse_retry_after;
use super::{AnswerRefusal, Classification, Classify, Tracking};
use crate::circuit::Permit;
use crate::error::CircuitOpen;
use crate::outcome::{FailureKind, Outcome};

/// Classifies an HTTP response by its head, and preserves its type.
///
/// Errors and 5xx are failures, except 501 and 505, which a healthy server returns. 429 is ignored,
/// as it often reports one tenant's quota. Every other status is a success, 404 included.
/// `Retry-After` on a failure that opens the circuit sets the minimum open duration.
///
/// It fits services over `http` types and, with the `reqwest` feature, `reqwest::Client`. Under
/// `per_host()`, a response that reqwest fetched from another host after a redirect is a success.
///
/// ```
/// use http::StatusCode;
/// use tower_breaker::{CircuitBreakerLayer, classify::Http};
///
/// let layer = CircuitBreakerLayer::new(
///     Http::new()
///         .add_failures([StatusCode::TOO_MANY_REQUESTS])
///         .exempt(|request| request.path == "/health"),
/// );
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Http {
    overrides: Overrides<StatusCode>,
    trips_on_retry_after: bool,
}

impl Http {
    /// The classifier of [`CircuitBreakerLayer::http`](crate::CircuitBreakerLayer::http).
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `statuses` to the failure statuses, and keeps the existing ones.
    pub fn add_failures(mut self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        self.overrides.add_failures(statuses);
        self
    }

    /// Replaces the failure statuses, so a 5xx that is not in `statuses` becomes a success. To keep
    /// the defaults, use [`add_failures`](Self::add_failures).
    pub fn failures(mut self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        self.overrides.set_failures(statuses);
        self
    }

    /// Replaces the ignored statuses. A status that is also listed as a failure is ignored.
    pub fn ignored(mut self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        self.overrides.set_ignored(statuses);
        self
    }

    /// Calls `classify` with each response's status and headers. If it returns `None`, the status
    /// determines the outcome.
    pub fn judge(
        mut self,
        classify: impl Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        self.overrides.set_classify_fn(Arc::new(classify));
        self
    }

    /// Makes the requests that match `predicate`, such as health checks, [`Tracking::Exempt`].
    pub fn exempt(
        mut self,
        predicate: impl Fn(RequestHead<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.overrides.set_exempt_predicate(Arc::new(predicate));
        self
    }

    /// Makes one 429 or 503 with `Retry-After` a failure that opens the circuit for that delay, up
    /// to [`max_retry_after`](crate::Settings::max_retry_after). It does not apply to a status that
    /// [`ignored`](Self::ignored) lists, or to which [`judge`](Self::judge) gives another outcome.
    ///
    /// Use it only where the server's limit applies to every call through the circuit.
    pub fn trip_on_retry_after(mut self) -> Self {
        self.trips_on_retry_after = true;
        self
    }

    #[inline]
    pub(super) fn classify_request(&self, request: &impl HttpRequest) -> Tracking {
        self.overrides.classify_request(request)
    }

    /// Classifies `response` by its status and headers.
    #[inline(always)]
    pub(crate) fn classify_head(&self, response: &impl HttpResponse) -> Classification {
        let (status, headers, _) = response.get_head();
        let user_outcome = self.overrides.find_outcome(status, headers);
        let outcome = user_outcome.unwrap_or_else(|| {
            self.overrides
                .resolve_default(classify_default_status(status))
        });
        let may_trip = self.trips_on_retry_after
            && matches!(status.as_u16(), 429 | 503)
            && matches!(user_outcome, None | Some(Outcome::Failure));
        if outcome == Outcome::Success && !may_trip {
            return Classification::new(outcome);
        }
        let retry_after = parse_retry_after(headers).unwrap_or_default();
        let opens_circuit = may_trip && !retry_after.is_zero();
        Classification {
            outcome: Some(if opens_circuit {
                Outcome::Failure
            } else {
                outcome
            }),
            retry_after,
            failure_kind: FailureKind::HttpStatus(status.as_u16()),
            opens_circuit,
        }
    }

    /// Records any outcome but a success, for which it returns `permit`.
    #[inline(always)]
    pub(super) fn record_head(
        &self,
        response: &impl HttpResponse,
        permit: Permit,
    ) -> Option<Permit> {
        let classification = self.classify_head(response);
        if classification.outcome == Some(Outcome::Success) || response.is_from_other_host(&permit)
        {
            return Some(permit);
        }
        let (_, _, extensions) = response.get_head();
        classification.record_response(extensions, permit);
        None
    }
}

#[diagnostic::do_not_recommend]
impl<Req: HttpRequest, Res: HttpResponse> Classify<Req, Res> for Http {
    type Response = Res;

    #[inline]
    fn on_request(&mut self, request: &Req) -> Tracking {
        self.classify_request(request)
    }

    #[inline(always)]
    fn on_response(self, response: Res, permit: Permit) -> Res {
        if let Some(permit) = self.record_head(&response, permit) {
            permit.record(Outcome::Success);
        }
        response
    }
}

/// An empty 503 with `Retry-After`. The [`CircuitOpen`] is in its extensions, which are not sent.
impl<B: Default> AnswerRefusal<Response<B>> for Http {
    fn respond(self, refusal: CircuitOpen) -> Response<B> {
        let seconds = refusal
            .retry_after()
            .unwrap_or_default()
            .as_secs_f64()
            .ceil() as u64;
        let mut response = Response::new(B::default());
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        response
            .headers_mut()
            .insert(RETRY_AFTER, seconds.max(1).into());
        response.extensions_mut().insert(refusal);
        response
    }
}
