//! Finds the code that tonic gives the caller for a response head, trailers or an error.
//!
//! tonic's own conversions take ownership of the error or are private, so they are mirrored here.

use std::error::Error;
use std::iter;

use http::{HeaderMap, StatusCode};
use tonic::{Code, ConnectError, Status, TimeoutExpired};
use tower::load_shed::error::Overloaded;

pub(super) fn parse_grpc_status(headers: &HeaderMap) -> Option<Code> {
    let value = headers.get(Status::GRPC_STATUS)?;
    Some(Code::from_bytes(value.as_bytes()))
}

/// Returns the code of a response that has no `grpc-status`.
pub(super) fn map_http_status(status: StatusCode) -> Code {
    match status.as_u16() {
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    }
}

/// The error in a source chain from which tonic takes the code.
#[derive(Clone, Copy)]
pub(super) enum CodeSource<'a> {
    Status(&'a Status),
    /// The peer reset the stream, or a layer shed the call.
    Rejection(Code),
    /// A timeout, a failed connection, or an error that tonic does not recognize.
    Transport(Code),
}

pub(super) fn find_code_source<'a>(error: &'a (dyn Error + 'static)) -> CodeSource<'a> {
    // tonic recognizes these two types only as the outermost error.
    if error.is::<Overloaded>() {
        let status = Status::from_error(Box::new(Overloaded::new()));
        return CodeSource::Rejection(status.code());
    }
    if let Some(error) = error.downcast_ref() {
        return map_h2_error(error);
    }
    iter::successors(Some(error), |&error| error.source())
        .find_map(map_known_error)
        .unwrap_or(CodeSource::Transport(Code::Unknown))
}

fn map_known_error<'a>(error: &'a (dyn Error + 'static)) -> Option<CodeSource<'a>> {
    if let Some(status) = error.downcast_ref() {
        return Some(CodeSource::Status(status));
    }
    let hyper_error = error.downcast_ref::<hyper::Error>();
    if error.is::<TimeoutExpired>() || hyper_error.is_some_and(hyper::Error::is_canceled) {
        Some(CodeSource::Transport(Code::Cancelled))
    } else if error.is::<ConnectError>() || hyper_error.is_some_and(hyper::Error::is_timeout) {
        Some(CodeSource::Transport(Code::Unavailable))
    } else {
        hyper_error?.source()?.downcast_ref().map(map_h2_error)
    }
}

fn map_h2_error(error: &h2::Error) -> CodeSource<'static> {
    match error.reason() {
        // tonic converts a copy, because its table of reasons depends on its enabled features.
        Some(reason) => {
            let status = Status::from_error(Box::new(h2::Error::from(reason)));
            CodeSource::Rejection(status.code())
        }
        None => CodeSource::Transport(Code::Unknown),
    }
}
