//! The extraction of a key from a request.

use std::fmt::{self, Debug};
use std::hash::Hash;

use super::circuits::Circuits;
use crate::circuit::Permit;
use crate::error::CircuitOpen;

/// Extracts a request's key, and requests a permit from that key's circuit.
#[diagnostic::on_unimplemented(
    message = "this keyed circuit breaker cannot find a key in `{Req}`",
    note = "`per_host()` needs an HTTP request, and the closure of `per_key` must take `&{Req}`"
)]
pub trait KeyExtractor<Req, Key> {
    fn admit_request(&self, request: &Req, circuits: &Circuits<Key>)
    -> Result<Permit, CircuitOpen>;
}

/// The key of [`per_key`](crate::CircuitBreakerLayer::per_key): whatever a closure returns.
#[derive(Clone, Copy)]
pub struct ByFn<F>(pub(crate) F);

impl<F, Req, Key> KeyExtractor<Req, Key> for ByFn<F>
where
    F: Fn(&Req) -> Key,
    Key: Hash + Eq + Clone + Debug,
{
    #[inline(always)]
    fn admit_request(
        &self,
        request: &Req,
        circuits: &Circuits<Key>,
    ) -> Result<Permit, CircuitOpen> {
        circuits.map.admit_by_key(self.0(request))
    }
}

impl<F> Debug for ByFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ByFn").finish_non_exhaustive()
    }
}

/// The key of [`per_grpc_method`](crate::CircuitBreakerLayer::per_grpc_method): the request's path.
#[cfg(feature = "tonic")]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ByGrpcMethod;

#[cfg(feature = "tonic")]
impl<B> KeyExtractor<http::Request<B>, String> for ByGrpcMethod {
    #[inline(always)]
    fn admit_request(
        &self,
        request: &http::Request<B>,
        circuits: &Circuits<String>,
    ) -> Result<Permit, CircuitOpen> {
        /// The client chooses the path, which need not name an existing method.
        const MAX_PATH_BYTES: usize = 256;
        match request.uri().path() {
            path if path.len() <= MAX_PATH_BYTES => circuits.map.admit_by_hash(path, str::to_owned),
            _ => circuits.map.admit_without_key(),
        }
    }
}
