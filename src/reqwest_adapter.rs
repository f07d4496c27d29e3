//! The layer as reqwest middleware.

use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{Error, Middleware, Next};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::classify::Classify;
use crate::error::CircuitOpen;
use crate::layer::CircuitBreakerLayer;
use crate::selection::{CircuitFactory, SelectCircuit};

/// Pass the layer to `ClientBuilder::with`. [`CircuitOpen::find`] finds a refusal in the
/// client's error.
///
/// ```
/// use tower_breaker::CircuitBreakerLayer;
///
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
///     .with(CircuitBreakerLayer::http().per_host())
///     .build();
/// ```
#[async_trait::async_trait]
impl<C, K> Middleware for CircuitBreakerLayer<C, K>
where
    C: Classify<Request, Response, Response = Response> + Send + Sync + 'static,
    K: CircuitFactory<Circuits = K> + SelectCircuit<Request> + Send + Sync + 'static,
{
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, Error> {
        let mut next_middleware = Some((next, extensions));
        let inner = service_fn(move |request| {
            let (next, extensions) = next_middleware.take().expect("`oneshot` calls once");
            next.run(request, extensions)
        });
        self.layer(inner)
            .oneshot(request)
            .await
            .map_err(downcast_error)
    }
}

/// Restores the inner error that the breaker boxed, or wraps a refusal.
fn downcast_error(error: BoxError) -> Error {
    let refusal = match error.downcast::<Error>() {
        Ok(inner_error) => return *inner_error,
        Err(refusal) => refusal,
    };
    let message = refusal.to_string();
    let error = match refusal.downcast::<CircuitOpen>() {
        Ok(refusal) => Error::middleware(*refusal),
        Err(custom_refusal) => Error::middleware(std::io::Error::other(custom_refusal)),
    };
    // A transparent wrapper, such as reqwest-retry's, omits the outermost error from the source
    // chain. The context takes that position, so the refusal stays in the chain.
    match error {
        Error::Middleware(refusal) => Error::Middleware(refusal.context(message)),
        error => error,
    }
}
