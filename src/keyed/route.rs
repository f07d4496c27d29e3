//! An axum route pattern as a key.

use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use axum::extract::MatchedPath;
use axum::routing::any;
use axum::{Extension, Router};
use http::{Extensions, Request, Uri};
use tower::Service;

use super::circuits::Circuits;
use super::extract::KeyExtractor;
use crate::circuit::Permit;
use crate::error::CircuitOpen;

const WILDCARD_PATTERN: &str = "/{*path}";

/// The key of [`per_route`](crate::CircuitBreakerLayer::per_route): the pattern that axum matched.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ByRoute;

impl<B> KeyExtractor<Request<B>, String> for ByRoute {
    #[inline]
    fn admit_request(
        &self,
        request: &Request<B>,
        circuits: &Circuits<String>,
    ) -> Result<Permit, CircuitOpen> {
        let admit = |route: &MatchedPath| circuits.map.admit_by_hash(route.as_str(), str::to_owned);
        if let Some(route) = request.extensions().get() {
            admit(route)
        } else if let Some(mount) = find_mount_pattern(request.extensions()) {
            admit(&mount)
        } else {
            circuits.map.admit_without_key()
        }
    }
}

/// Returns a pattern such as `/assets/{*path}` for a request below a `nest_service` mount.
///
/// axum keeps the mount's prefix in a private extension, which only a nested router reads. So this
/// passes a copy of the extensions through a router with one wildcard route.
fn find_mount_pattern(extensions: &Extensions) -> Option<MatchedPath> {
    static ROUTER: LazyLock<Router> = LazyLock::new(|| {
        let echo_pattern = any(async |pattern: MatchedPath| Extension(pattern));
        Router::new()
            .route(WILDCARD_PATTERN, echo_pattern)
            .with_state(())
    });
    let mut request = Request::new(String::new());
    *request.uri_mut() = Uri::from_static("/path");
    *request.extensions_mut() = extensions.clone();
    let future = pin!(ROUTER.clone().call(request));
    let Poll::Ready(Ok(mut response)) = future.poll(&mut Context::from_waker(Waker::noop())) else {
        return None;
    };
    let pattern = response.extensions_mut().remove::<MatchedPath>();
    pattern.filter(|pattern| pattern.as_str() != WILDCARD_PATTERN)
}
