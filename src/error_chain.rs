//! Iterates over an error and its sources, through wrappers that hide theirs.

use std::error::Error;
use std::{io, iter};

/// Yields `error`, then each of its sources.
pub(crate) fn walk_error_chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| {
        if let Some(wrapped) = error.downcast_ref().and_then(io::Error::get_ref) {
            return Some(wrapped);
        }
        #[cfg(feature = "reqwest-middleware")]
        match error.downcast_ref() {
            Some(reqwest_middleware::Error::Middleware(wrapped)) => return Some(wrapped.as_ref()),
            Some(reqwest_middleware::Error::Reqwest(wrapped)) => return Some(wrapped),
            None => {}
        }
        error.source()
    })
}
