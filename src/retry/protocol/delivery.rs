//! Determines whether a failed attempt can have reached the application.

use std::error::Error;
use std::io;

use hyper_util::client::legacy::Error as ClientError;

use crate::classify::ErrorRef;
use crate::error_chain::walk_error_chain;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::retry) enum Delivery {
    /// The request provably did not reach the application.
    Unsent,
    /// The client's last request was not sent, but that may have been one that followed a redirect.
    UnsentUnlessRedirected,
    /// The application may have processed the request.
    Unknown,
}

impl Delivery {
    pub(super) fn from_error(error: ErrorRef<'_>) -> Self {
        let error = error.get();
        // hyper follows no redirects. reqwest does, and any unknown wrapper may hide such a client.
        let is_from_hyper = error.is::<hyper::Error>() || error.is::<ClientError>();
        match walk_error_chain(error).position(is_unsent_error) {
            None => Self::Unknown,
            Some(depth) if depth == 0 || is_from_hyper => Self::Unsent,
            Some(_) => Self::UnsentUnlessRedirected,
        }
    }
}

fn is_unsent_error(error: &(dyn Error + 'static)) -> bool {
    #[cfg(feature = "pool")]
    if error.is::<crate::pool::NoEndpoints>() {
        return true;
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::ConnectError>() {
        return true;
    }
    #[cfg(feature = "http2")]
    if let Some(error) = error.downcast_ref::<h2::Error>() {
        return error.is_reset()
            && error.is_remote()
            && error.reason() == Some(h2::Reason::REFUSED_STREAM);
    }
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return error.kind() == io::ErrorKind::ConnectionRefused;
    }
    // Covers DNS, TCP and TLS errors, for reqwest too.
    (error.downcast_ref()).is_some_and(ClientError::is_connect)
}
