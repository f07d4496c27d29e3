//! Recognizes errors that originate on the caller's side, and so say nothing about the backend.

use std::error::Error;
use std::io::{self, Write};

use crate::error::CircuitOpen;

/// hyper-util keeps its error kinds private, so only the message identifies them.
const HYPER_UTIL_PREFIXES: [&str; 2] = ["client error (User", "invalid URL, "];

/// reqwest-retry's transparent wrapper hides the type of a reqwest builder error, and its error for
/// a streaming request body is only a string.
#[cfg(feature = "reqwest-middleware")]
const MIDDLEWARE_PREFIXES: [&str; 2] = ["builder error", "Request object is not cloneable"];

/// Checks `error` alone, not its sources.
pub(super) fn is_caller_error(error: &(dyn Error + 'static)) -> bool {
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<reqwest::Error>() {
        return error.is_builder();
    }
    #[cfg(feature = "reqwest-middleware")]
    if error.is::<reqwest_middleware::Error>() {
        return has_message_prefix(error, &MIDDLEWARE_PREFIXES);
    }
    // Over HTTP/2, an error in the request body appears only as a locally initiated reset.
    #[cfg(feature = "http2")]
    if let Some(error) = error.downcast_ref::<h2::Error>() {
        return error.is_reset() && !error.is_remote() && !error.is_library();
    }
    if let Some(error) = error.downcast_ref::<hyper::Error>() {
        return error.is_user();
    }
    if error.is::<CircuitOpen>() || error.is::<http::Error>() {
        return true;
    }
    // hyper-util's caller errors have no source. Formatting an OS error would allocate.
    error.source().is_none()
        && !error.is::<io::Error>()
        && has_message_prefix(error, &HYPER_UTIL_PREFIXES)
}

/// Compares without allocating. No entry of `prefixes` may be longer than 32 bytes.
#[inline(always)]
pub(super) fn has_message_prefix(error: &dyn Error, prefixes: &[&str]) -> bool {
    let mut message = [0; 32];
    // A longer message fills the buffer and then fails, which stops the formatting.
    let _ = write!(message.as_mut_slice(), "{error}");
    (prefixes.iter()).any(|prefix| message.starts_with(prefix.as_bytes()))
}
