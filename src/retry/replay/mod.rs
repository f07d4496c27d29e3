//! Builds a copy of a request for each attempt.

#![allow(
    missing_debug_implementations,
    reason = "users cannot name a template, and it holds sensitive headers as plain bytes"
)]

mod body;
mod head;
mod recording;
#[cfg(feature = "reqwest")]
mod reqwest;
mod source;
mod template;

use http::{Extensions, HeaderMap, Method, Request, Version};

pub use self::body::ReplayBody;
use self::head::EncodedHead;
use self::template::{BodyTemplate, IntoBodyTemplate};
use crate::classify::head::HttpRequest;

/// A request that can be sent more than once.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be replayed for a retry or a failover",
    note = "the request must be an `http::Request`, or a `reqwest::Request` with the `reqwest` feature"
)]
pub trait IntoTemplate: HttpRequest {
    type Template: RequestTemplate;

    /// Returns the request of the first attempt, and the template of those that follow.
    fn split_request(
        self,
        max_body_size: usize,
    ) -> (<Self::Template as RequestTemplate>::Request, Self::Template);
}

/// The inverse of [`IntoTemplate`]: an attempt's request or body is `Self` if the caller's is `T`.
///
/// With it the compiler infers the caller's request type from the inner service, which
/// `service.ready().await` needs.
pub trait BuiltFrom<T> {}

impl<A: BuiltFrom<B>, B> BuiltFrom<Request<B>> for Request<A> {}

pub trait RequestTemplate: Send + Sync + 'static {
    type Request;

    /// A lower bound of the body's size, or `None` if a part of the body was not recorded.
    fn get_body_size(&self) -> Option<u64>;

    /// Returns `None` if the request cannot be built again.
    fn build_request(&self, update_headers: impl FnOnce(&mut HeaderMap)) -> Option<Self::Request>;
}

pub struct HttpTemplate<T> {
    method: Method,
    version: Version,
    head: EncodedHead,
    extensions: Extensions,
    body: T,
}

impl<B: IntoBodyTemplate> IntoTemplate for Request<B> {
    type Template = HttpTemplate<B::Template>;

    #[inline(always)]
    fn split_request(
        self,
        max_body_size: usize,
    ) -> (<Self::Template as RequestTemplate>::Request, Self::Template) {
        let (request, body) = B::split_body(self, max_body_size);
        let template = HttpTemplate {
            method: request.method().clone(),
            version: request.version(),
            head: EncodedHead::encode_head(request.uri(), request.headers()),
            extensions: request.extensions().clone(),
            body,
        };
        (request, template)
    }
}

impl<T: BodyTemplate> RequestTemplate for HttpTemplate<T> {
    type Request = Request<T::Body>;

    fn get_body_size(&self) -> Option<u64> {
        self.body.get_size()
    }

    fn build_request(&self, update_headers: impl FnOnce(&mut HeaderMap)) -> Option<Self::Request> {
        let (uri, mut headers) = self.head.decode_head().ok()?;
        update_headers(&mut headers);
        let mut request = Request::new(self.body.build_body());
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = uri;
        *request.version_mut() = self.version;
        *request.headers_mut() = headers;
        *request.extensions_mut() = self.extensions.clone();
        Some(request)
    }
}
