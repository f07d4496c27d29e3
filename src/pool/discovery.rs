//! Adapts a user's `Discover` to the balancer: it adds the circuits, and outlasts errors.

use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::Stream;
use tokio::time::{Sleep, sleep};
use tower::discover::{Change, Discover};
use tower::{BoxError, Layer};

use super::EndpointLayer;
use super::availability::Availability;
use super::member::PoolMember;
use crate::circuit::Circuit;
use crate::service::CircuitBreaker;
use crate::service::when_open::Wait;

/// Keeps a `Discover` that fails at every poll from occupying the pool's task.
const ERROR_BACKOFF: Duration = Duration::from_millis(100);

pub(super) struct Discovery<D, C> {
    discover: Pin<Box<D>>,
    layer: Box<EndpointLayer<C>>,
    availability: Availability,
    error_backoff: Option<Pin<Box<Sleep>>>,
    /// Shared with the dispatcher, since the balancer owns this stream.
    has_ended: Arc<AtomicBool>,
}

impl<D, C> Discovery<D, C> {
    pub(super) fn new(
        discover: D,
        layer: EndpointLayer<C>,
        availability: Availability,
        has_ended: Arc<AtomicBool>,
    ) -> Self {
        Self {
            discover: Box::pin(discover),
            layer: Box::new(layer),
            availability,
            error_backoff: None,
            has_ended,
        }
    }
}

impl<D, C> Stream for Discovery<D, C>
where
    D: Discover<Key: Debug, Error: Into<BoxError>>,
    C: Clone,
{
    type Item = Result<
        Change<D::Key, PoolMember<CircuitBreaker<D::Service, C, Circuit, Wait>>>,
        Infallible,
    >;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        // The balancer polls again after `None`, which panics some streams.
        while !self.has_ended.load(Relaxed) {
            if let Some(backoff) = &mut self.error_backoff {
                ready!(backoff.as_mut().poll(cx));
                self.error_backoff = None;
            }
            match ready!(self.discover.as_mut().poll_discover(cx)) {
                Some(Ok(Change::Insert(key, service))) => {
                    let layer = self.layer.clone().with_endpoint_key(format_key(&key));
                    let service = layer.layer(service);
                    let circuit = service.circuit().clone();
                    let member = PoolMember::new(service, circuit, self.availability.add_entry());
                    return Poll::Ready(Some(Ok(Change::Insert(key, member))));
                }
                Some(Ok(Change::Remove(key))) => return Poll::Ready(Some(Ok(Change::Remove(key)))),
                Some(Err(error)) => {
                    let error: BoxError = error.into();
                    tracing::warn!(
                        target: "tower_breaker",
                        circuit = self.layer.circuit().name(),
                        %error,
                        "endpoint discovery failed: the pool keeps its current endpoints"
                    );
                    self.error_backoff = Some(Box::pin(sleep(ERROR_BACKOFF)));
                }
                None => self.has_ended.store(true, Relaxed),
            }
        }
        Poll::Ready(None)
    }
}

/// Returns the `Debug` text of `key`, without the quotes around a string.
fn format_key(key: &impl Debug) -> String {
    let text = format!("{key:?}");
    text.strip_circumfix('"', '"').unwrap_or(&text).to_owned()
}
