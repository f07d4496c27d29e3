//! The error of a pool that has no endpoint.

use std::error::Error;
use std::fmt;

/// A [`Pool`](super::Pool) has no endpoint, and discovery has ended or has added none for 5 s.
///
/// The request was not sent. A tonic caller receives `UNAVAILABLE`.
#[derive(Clone, Debug)]
pub struct NoEndpoints(pub(super) ());

const MESSAGE: &str = "the pool has no endpoints";

impl fmt::Display for NoEndpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MESSAGE)
    }
}

impl Error for NoEndpoints {
    /// tonic takes an error's code from the first `Status` among its sources.
    #[cfg(feature = "tonic")]
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        use std::sync::LazyLock;
        use tonic::Status;

        static UNAVAILABLE: LazyLock<Status> = LazyLock::new(|| Status::unavailable(MESSAGE));
        Some(&*UNAVAILABLE)
    }
}
