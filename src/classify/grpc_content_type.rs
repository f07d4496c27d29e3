//! Distinguishes native gRPC from gRPC-Web and from other HTTP traffic.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Request, Version};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ContentType {
    Grpc,
    GrpcWeb,
    /// gRPC-Web in base64.
    GrpcWebText,
    Other,
}

pub(super) fn parse_content_type(headers: &HeaderMap) -> Option<ContentType> {
    let value = headers.get(CONTENT_TYPE)?.as_bytes();
    Some(match value.strip_prefix(b"application/grpc") {
        Some(suffix) if suffix.starts_with(b"-web-text") => ContentType::GrpcWebText,
        Some(suffix) if suffix.starts_with(b"-web") => ContentType::GrpcWeb,
        Some(_) => ContentType::Grpc,
        None => ContentType::Other,
    })
}

/// Returns whether `request` is anything but a native gRPC call, such as a CORS preflight. A server
/// responds to those without `grpc-status`, and its 400 is then no `INTERNAL`.
pub(super) fn is_plain_http<B>(request: &Request<B>) -> bool {
    let is_native_grpc = request.method() == Method::POST
        && request.version() >= Version::HTTP_2
        && parse_content_type(request.headers()) == Some(ContentType::Grpc);
    // A request without headers was built in this process, and does not identify its protocol.
    !is_native_grpc && !request.headers().is_empty()
}
