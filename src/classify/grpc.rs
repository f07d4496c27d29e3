//! The classifier for gRPC calls.

use std::sync::{Arc, LazyLock};

use http::{HeaderMap, Request, Response};
use http_body::Body;
use tonic::{Code, Status};
use tower::BoxError;

use super::body::WatchedBody;
use super::body_classifier::BodyClassifier;
use super::grpc_content_type::{ContentType, is_plain_http, parse_content_type};
use super::grpc_status::GrpcOverrides;
use super::grpc_web::TrailersReader;
use super::head::RequestHead;
use super::{AnswerRefusal, Classification, Classify, ErrorRef, Tracking};
use crate::circuit::{Outcome, Permit};
use crate::error::CircuitOpen;

/// Classifies a gRPC call by the code that its caller sees, whether that comes from the head, the
/// trailers, an HTTP status or an error.
///
/// | Result | Outcome |
/// |---|---|
/// | `UNKNOWN`, `DEADLINE_EXCEEDED`, `INTERNAL`, `UNAVAILABLE`, `DATA_LOSS` | failure |
/// | a channel's timeout or closed connection, which tonic reports as `CANCELLED` | failure |
/// | `RESOURCE_EXHAUSTED`, or a proxy's 429 | ignored |
/// | a request that a tonic server could not read or decode | ignored |
/// | `CANCELLED`, which is how tonic servers report a timeout | as a [drop](crate::DroppedCalls) |
/// | any other code, and a stream that is dropped or cancelled after a message | success |
///
/// `grpc-retry-pushback-ms` on a failure that opens the circuit sets the minimum open duration. A
/// refused call reaches a tonic caller as `UNAVAILABLE`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Grpc {
    overrides: GrpcOverrides,
    /// Set per call: the request is not native gRPC, so HTTP statuses keep their HTTP meaning.
    is_plain_http: bool,
}

impl Grpc {
    /// The classifier of [`CircuitBreakerLayer::grpc`](crate::CircuitBreakerLayer::grpc).
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `codes` to the failure codes, and keeps the existing ones.
    pub fn add_failures(mut self, codes: impl IntoIterator<Item = Code>) -> Self {
        self.overrides.add_failures(codes);
        self
    }

    /// Replaces the failure codes. Include `UNAVAILABLE` and `UNKNOWN` to count connection errors,
    /// or use [`add_failures`](Self::add_failures) to keep the defaults.
    pub fn failures(mut self, codes: impl IntoIterator<Item = Code>) -> Self {
        self.overrides.set_failures(codes);
        self
    }

    /// Replaces the ignored codes. A code that is also listed as a failure is ignored.
    pub fn ignored(mut self, codes: impl IntoIterator<Item = Code>) -> Self {
        self.overrides.set_ignored(codes);
        self
    }

    /// Calls `classify` with each call's code and metadata. If it returns `None`, the code
    /// determines the outcome.
    pub fn judge(
        mut self,
        classify: impl Fn(Code, &HeaderMap) -> Option<Outcome> + Send + Sync + 'static,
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

    /// Returns the code that the caller sees and its classification, or `None` if the status
    /// follows the body.
    pub(crate) fn classify_head<B>(
        &self,
        response: &Response<B>,
    ) -> Option<(Code, Classification)> {
        self.overrides.classify_head(response, self.is_plain_http)
    }

    /// Classifies `error` by the code that the caller sees.
    pub(crate) fn classify_error(&self, error: ErrorRef<'_>) -> Classification {
        self.overrides.classify_error(error)
    }
}

#[diagnostic::do_not_recommend]
impl<ReqBody, B: Body> Classify<Request<ReqBody>, Response<B>> for Grpc {
    type Response = Response<WatchedBody<B>>;

    #[inline]
    fn on_request(&mut self, request: &Request<ReqBody>) -> Tracking {
        self.is_plain_http = is_plain_http(request);
        self.overrides.classify_request(request)
    }

    #[inline(always)]
    fn on_response(self, response: Response<B>, permit: Permit) -> Self::Response {
        let permit = match self.classify_head(&response) {
            Some((_, classification)) => {
                classification.record_response(response.extensions(), permit);
                None
            }
            None => Some(permit),
        };
        let classifier = match parse_content_type(response.headers()) {
            Some(ContentType::GrpcWeb) => BodyClassifier::GrpcWeb(self.overrides, Box::default()),
            Some(ContentType::GrpcWebText) => {
                BodyClassifier::GrpcWeb(self.overrides, Box::new(TrailersReader::new_base64()))
            }
            _ => BodyClassifier::Grpc(self.overrides),
        };
        response.map(|body| WatchedBody::new(body, permit, classifier))
    }

    fn on_error(self, error: ErrorRef<'_>, permit: Permit) {
        self.classify_error(error).record(permit);
    }

    fn on_refusal(self, refusal: CircuitOpen) -> BoxError {
        // tonic takes an error's code from the first `Status` among its sources.
        static UNAVAILABLE: LazyLock<Status> =
            LazyLock::new(|| Status::unavailable("circuit is open"));
        CircuitOpen {
            source: Some(&*UNAVAILABLE),
            ..refusal
        }
        .into()
    }
}

/// `UNAVAILABLE` in the head. The [`CircuitOpen`] is in its extensions, which are not sent.
impl<B: Default> AnswerRefusal<Response<B>> for Grpc {
    fn respond(self, refusal: CircuitOpen) -> Response<B> {
        let mut response = Status::unavailable("service unavailable").into_http();
        response.extensions_mut().insert(refusal);
        response
    }
}
