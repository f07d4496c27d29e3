//! Recognizes the statuses with which a tonic server rejects a malformed or interrupted request.
//!
//! Their codes are `INTERNAL` and `UNKNOWN`, the same as for a failure of the handler.

use http::{Extensions, HeaderMap};
use tonic::Status;

use super::caller_error::has_message_prefix;
use crate::error_chain::walk_error_chain;

/// Only the message identifies these statuses. The source is tonic, tonic-prost or tonic-web.
const DECODE_ERROR_PREFIXES: [&str; 6] = [
    "Missing request message.",
    "More than one request message.",
    "Unexpected EOF decoding stream.",
    "protocol error: received message with compressed-flag",
    "failed to decode Protobuf message",
    "tonic-web: ",
];
const DECODE_ERROR_SUFFIX: &str = ", while sending request";

/// Returns whether `grpc-message` in `metadata` reports a request that could not be decoded.
pub(super) fn is_request_decode_error(metadata: &HeaderMap) -> bool {
    // `Status::from_header_map` would decode the message, but it panics on malformed details.
    let Some(Ok(message)) = metadata
        .get(Status::GRPC_MESSAGE)
        .map(|value| value.to_str())
    else {
        return false;
    };
    let message = message.replace("%20", " ");
    message.ends_with(DECODE_ERROR_SUFFIX)
        || (DECODE_ERROR_PREFIXES.iter()).any(|prefix| message.starts_with(prefix))
}

/// Returns whether a server in this process built the response because reading a body failed.
pub(super) fn is_request_body_error(extensions: &Extensions) -> bool {
    extensions.get::<Status>().is_some_and(|status| {
        walk_error_chain(status).any(|error| {
            error.is::<hyper::Error>() && has_message_prefix(error, &["error reading a body"])
        })
    })
}
