//! Classifies an HTTP response by its head and then by its body.

use std::fmt;
use std::sync::Arc;

use http::Response;
use http_body::Body;

use super::body::WatchedBody;
use super::body_classifier::{BodyClassifier, FrameFn};
use super::head::HttpRequest;
use super::http::Http;
use super::{AnswerRefusal, Classify, Tracking};
use crate::circuit::Permit;
use crate::error::CircuitOpen;
use crate::outcome::Outcome;

/// Like [`Http`], but a success is recorded at the end of the body, and a body error is a failure.
///
/// [`CircuitBreakerLayer::watch_body`](crate::CircuitBreakerLayer::watch_body) and
/// [`Http::watch_frames`] create it.
#[derive(Clone)]
#[must_use]
pub struct HttpWithBody {
    head_classifier: Http,
    clone_frame_fn: Option<Arc<dyn Fn() -> Box<FrameFn> + Send + Sync>>,
}

impl Http {
    /// Like [`watch_body`](crate::CircuitBreakerLayer::watch_body), and passes each data frame of a
    /// successful response to `classify`. The first outcome that it returns is recorded, and the
    /// caller still receives the whole body.
    ///
    /// Each response gets its own clone of `classify`. A frame may end anywhere, so keep state in the
    /// closure to match text that spans frames.
    ///
    /// ```
    /// use tower_breaker::{CircuitBreakerLayer, Outcome, classify::Http};
    ///
    /// let layer = CircuitBreakerLayer::new(Http::new().watch_frames(|data| {
    ///     data.starts_with(b"event: error").then_some(Outcome::Failure)
    /// }));
    /// ```
    pub fn watch_frames(
        self,
        classify: impl FnMut(&[u8]) -> Option<Outcome> + Clone + Send + Sync + 'static,
    ) -> HttpWithBody {
        HttpWithBody {
            head_classifier: self,
            clone_frame_fn: Some(Arc::new(move || Box::new(classify.clone()))),
        }
    }
}

impl HttpWithBody {
    pub(crate) fn new(head_classifier: Http) -> Self {
        Self {
            head_classifier,
            clone_frame_fn: None,
        }
    }

    #[inline(always)]
    fn wrap_body<B: Body>(&self, body: B, permit: Option<Permit>) -> WatchedBody<B> {
        let classifier = match &self.clone_frame_fn {
            Some(clone_frame_fn) => BodyClassifier::HttpFrames(clone_frame_fn()),
            None => BodyClassifier::Http,
        };
        WatchedBody::new(body, permit, classifier)
    }
}

#[diagnostic::do_not_recommend]
impl<Req: HttpRequest, B: Body> Classify<Req, Response<B>> for HttpWithBody {
    type Response = Response<WatchedBody<B>>;

    #[inline]
    fn on_request(&mut self, request: &Req) -> Tracking {
        self.head_classifier.classify_request(request)
    }

    #[inline(always)]
    fn on_response(self, response: Response<B>, permit: Permit) -> Self::Response {
        let permit = self.head_classifier.record_head(&response, permit);
        response.map(|body| self.wrap_body(body, permit))
    }
}

#[cfg(feature = "reqwest")]
#[diagnostic::do_not_recommend]
impl<Req: HttpRequest> Classify<Req, reqwest::Response> for HttpWithBody {
    type Response = reqwest::Response;

    #[inline]
    fn on_request(&mut self, request: &Req) -> Tracking {
        self.head_classifier.classify_request(request)
    }

    fn on_response(self, response: reqwest::Response, permit: Permit) -> reqwest::Response {
        use reqwest::ResponseBuilderExt;

        use super::head::HttpResponse;

        let Some(permit) = self.head_classifier.record_head(&response, permit) else {
            return response;
        };
        if response.is_from_other_host(&permit) {
            permit.record(Outcome::Success);
            return response;
        }
        // The conversion to `http` preserves the URL only in an extension that this builder creates.
        let mut url_builder = Response::builder().url(response.url().clone());
        let mut response = Response::from(response);
        if let Some(url) = url_builder.extensions_mut() {
            response.extensions_mut().extend(std::mem::take(url));
        }
        let response = response.map(|body| self.wrap_body(body, Some(permit)));
        response.map(reqwest::Body::wrap).into()
    }
}

impl<B: Default> AnswerRefusal<Response<B>> for HttpWithBody {
    fn respond(self, refusal: CircuitOpen) -> Response<B> {
        self.head_classifier.respond(refusal)
    }
}

impl fmt::Debug for HttpWithBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpWithBody")
            .field("head_classifier", &self.head_classifier)
            .finish_non_exhaustive()
    }
}
