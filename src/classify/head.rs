//! A common view of the request and response types of `http` and reqwest.

use http::{Extensions, HeaderMap, Method, StatusCode};

use crate::circuit::Permit;
use crate::outcome::Outcome;

/// An HTTP request without its body.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RequestHead<'a> {
    /// The method.
    pub method: &'a Method,
    /// The path, without the query. For gRPC it is `/package.Service/Method`.
    pub path: &'a str,
    /// The headers.
    pub headers: &'a HeaderMap,
}

/// `http::Request` or `reqwest::Request`.
pub trait HttpRequest {
    fn get_head(&self) -> RequestHead<'_>;
}

/// `http::Response` or `reqwest::Response`.
pub trait HttpResponse {
    fn get_head(&self) -> (StatusCode, &HeaderMap, &Extensions);

    /// Returns whether `permit` is for one host, and a redirect led to a response from another.
    #[inline]
    fn is_from_other_host(&self, _permit: &Permit) -> bool {
        false
    }
}

impl<B> HttpRequest for http::Request<B> {
    fn get_head(&self) -> RequestHead<'_> {
        RequestHead {
            method: self.method(),
            path: self.uri().path(),
            headers: self.headers(),
        }
    }
}

impl<B> HttpResponse for http::Response<B> {
    #[inline]
    fn get_head(&self) -> (StatusCode, &HeaderMap, &Extensions) {
        (self.status(), self.headers(), self.extensions())
    }
}

#[cfg(feature = "reqwest")]
impl HttpRequest for reqwest::Request {
    fn get_head(&self) -> RequestHead<'_> {
        RequestHead {
            method: self.method(),
            path: self.url().path(),
            headers: self.headers(),
        }
    }
}

#[cfg(feature = "reqwest")]
impl HttpResponse for reqwest::Response {
    #[inline]
    fn get_head(&self) -> (StatusCode, &HeaderMap, &Extensions) {
        (self.status(), self.headers(), self.extensions())
    }

    // The request's URL is no substitute for the key, because an inner layer may rewrite it.
    fn is_from_other_host(&self, permit: &Permit) -> bool {
        /// The host of a response that was converted from `http::Response` without a URL.
        const PLACEHOLDER_HOST: &str = "no.url.provided.local";

        let url = self.url();
        let key_url = permit
            .get_host_key()
            .and_then(|key| reqwest::Url::parse(&key).ok());
        // `port` is `None` for a scheme's default, so an upgrade to HTTPS stays on the same host.
        key_url.is_some_and(|key_url| {
            matches!(key_url.scheme(), "http" | "https")
                && url.host_str() != Some(PLACEHOLDER_HOST)
                && (key_url.host(), key_url.port()) != (url.host(), url.port())
        })
    }
}

#[inline]
pub(super) fn classify_default_status(status: StatusCode) -> Outcome {
    match status.as_u16() {
        429 => Outcome::Ignored,
        500 | 502..=504 | 506..=599 => Outcome::Failure,
        _ => Outcome::Success,
    }
}
