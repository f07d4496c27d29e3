//! Replays a `reqwest::Request`.

use std::mem;

use http::{HeaderMap, Uri};
use reqwest::{Body, Request};

use super::head::EncodedHead;
use super::template::{BodyTemplate, Recorded};
use super::{BuiltFrom, IntoTemplate, RequestTemplate};

pub struct ReqwestTemplate {
    /// Has no headers. It keeps an in-memory body, because reqwest follows a 307 or 308 only if it
    /// can clone the body.
    request: Request,
    /// Holds only the headers, since reqwest has a URL type of its own.
    head: EncodedHead,
    streamed_body: Option<Recorded<Body>>,
}

impl BuiltFrom<Request> for Request {}

impl IntoTemplate for Request {
    type Template = ReqwestTemplate;

    fn split_request(mut self, max_body_size: usize) -> (Request, ReqwestTemplate) {
        let headers = mem::take(self.headers_mut());
        let streamed_body = self.body_mut().take_if(|body| body.as_bytes().is_none());
        let template = ReqwestTemplate {
            request: self,
            head: EncodedHead::encode_head(&Uri::default(), &headers),
            streamed_body: streamed_body.map(|body| Recorded::new(body, max_body_size, Body::wrap)),
        };
        (template.clone_request(headers), template)
    }
}

impl RequestTemplate for ReqwestTemplate {
    type Request = Request;

    fn get_body_size(&self) -> Option<u64> {
        if let Some(body) = &self.streamed_body {
            return body.get_size();
        }
        let bytes = self.request.body().and_then(Body::as_bytes);
        Some(bytes.unwrap_or_default().len() as u64)
    }

    fn build_request(&self, update_headers: impl FnOnce(&mut HeaderMap)) -> Option<Request> {
        let (_, mut headers) = self.head.decode_head().ok()?;
        update_headers(&mut headers);
        Some(self.clone_request(headers))
    }
}

impl ReqwestTemplate {
    fn clone_request(&self, headers: HeaderMap) -> Request {
        let request = self.request.try_clone();
        let mut request = request.expect("`split_request` removed any streamed body");
        *request.headers_mut() = headers;
        if let Some(body) = &self.streamed_body {
            *request.body_mut() = Some(body.build_body());
        }
        request
    }
}
