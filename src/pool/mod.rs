//! [`Pool`]: tower's `Balance` behind a `Buffer`, with a circuit for each endpoint.
//!
//! Under the default rule, an endpoint's circuit opens when it fails more often or is slower than
//! its peers, within [`max_ejection_ratio`](crate::Settings::max_ejection_ratio).

mod availability;
mod discovery;
mod dispatcher;
mod error;
mod member;
mod worker;

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream;
use tower::balance::p2c::Balance;
use tower::buffer::{self, Buffer};
use tower::discover::{Change, Discover};
use tower::util::rng::Rng;
use tower::{BoxError, Service};

use self::availability::{Availability, Refusal};
use self::discovery::Discovery;
use self::dispatcher::Dispatcher;
pub use self::error::NoEndpoints;
use self::worker::spawn_buffer;
use crate::circuit::Circuit;
use crate::classify::Classify;
use crate::endpoint::PerEndpoint;
use crate::layer::CircuitBreakerLayer;
use crate::service::when_open::Wait;

type EndpointLayer<C> = CircuitBreakerLayer<C, PerEndpoint, Wait>;
type DispatchFuture<Res> = BoxFuture<'static, Result<Res, BoxError>>;

/// A load balancer with a circuit for each endpoint. Clones share the endpoints.
///
/// | Endpoints | A request |
/// |---|---|
/// | some are ready | goes to the less loaded of two random ready ones |
/// | busy | waits; `poll_ready` is `Pending` once 1,024 requests are waiting |
/// | all open | fails with [`CircuitOpen`](crate::CircuitOpen) even if it is exempt, and counts as refused on [`circuit`](Self::circuit) |
/// | none | waits until the pool has been empty for 5 s or discovery ends, then fails with [`NoEndpoints`] |
///
/// ```
/// use tonic::transport::Channel;
/// use tonic_health::pb::health_client::HealthClient;
/// use tower_breaker::{CircuitBreakerLayer, classify::Errors, pool::Pool};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let endpoints = ["http://127.0.0.1:50051", "http://127.0.0.1:50052"]
///     .map(|url| (url, Channel::from_static(url).connect_lazy()));
/// let pool = Pool::from_endpoints(CircuitBreakerLayer::new(Errors), endpoints);
/// let client = HealthClient::new(pool);
/// # }
/// ```
pub struct Pool<Req, Res> {
    buffer: Buffer<Req, DispatchFuture<Res>>,
    circuit: Circuit,
}

impl<Req: Send + 'static, Res: Send + 'static> Pool<Req, Res> {
    /// Balances over the endpoints of `discover`, each behind its own circuit from `layer`.
    ///
    /// `layer` is a plain or a `per_endpoint()` layer. The `Debug` text of an endpoint's key names it
    /// in logs, metrics and snapshots. An error from `discover` is logged and removes no endpoint.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime. The pool spawns one task, which needs the runtime's timers and ends
    /// once the last clone is dropped and no request is waiting.
    pub fn new<C, D>(layer: impl Into<EndpointLayer<C>>, discover: D) -> Self
    where
        D: Discover + Send + 'static,
        D::Key: Hash + Clone + fmt::Debug + Send,
        D::Error: Into<BoxError>,
        D::Service: Service<Req, Error: Into<BoxError>, Future: Send> + Send,
        C: Classify<Req, <D::Service as Service<Req>>::Response, Response = Res> + Send + 'static,
    {
        let layer = layer.into();
        let circuit = layer.circuit().clone();
        // This starts a new peer group, so two pools from one layer are not compared.
        let layer = layer.with_circuit(circuit.clone());
        let refuse_request = {
            let (circuit, classifier) = (circuit.clone(), layer.classifier.clone());
            move |request: &Req, refusal: Refusal| {
                let mut classifier = classifier.clone();
                classifier.on_request(request);
                classifier.on_refusal(circuit.refuse_call(refusal.reason, refusal.retry_after))
            }
        };
        let availability = Availability::default();
        let has_ended = Arc::new(AtomicBool::new(false));
        let discovery = Discovery::new(discover, layer, availability.clone(), has_ended.clone());
        let balancer = Balance::from_rng(discovery, BalancerRng(fastrand::Rng::new()));
        let dispatcher = Dispatcher::new(balancer, refuse_request, availability, has_ended);
        Self {
            buffer: spawn_buffer(dispatcher),
            circuit,
        }
    }

    /// Balances over a fixed list of keys and their services. See [`new`](Self::new).
    ///
    /// Of several endpoints with equal keys, the last one is used.
    pub fn from_endpoints<C, Key, S>(
        layer: impl Into<EndpointLayer<C>>,
        endpoints: impl IntoIterator<Item = (Key, S)>,
    ) -> Self
    where
        Key: Hash + Eq + Clone + fmt::Debug + Send + 'static,
        S: Service<Req, Error: Into<BoxError>, Future: Send> + Send + 'static,
        C: Classify<Req, S::Response, Response = Res> + Send + 'static,
    {
        let insertions: Vec<Result<_, BoxError>> = endpoints
            .into_iter()
            .map(|(key, service)| Ok(Change::Insert(key, service)))
            .collect();
        Self::new(layer, stream::iter(insertions))
    }
}

impl<Req, Res> Pool<Req, Res> {
    /// The parent of the endpoints' circuits. Its commands, settings, listeners and metrics apply
    /// to each of them, and its totals count the requests that the pool refused.
    pub fn circuit(&self) -> &Circuit {
        &self.circuit
    }

    /// The circuits of the current endpoints, in the order of discovery. Pools and layers that share
    /// their [`circuit`](Self::circuit) also share this list.
    pub fn circuits(&self) -> Vec<Circuit> {
        self.circuit.list_members()
    }
}

impl<Req: Send + 'static, Res: 'static> Service<Req> for Pool<Req, Res> {
    type Response = Res;
    type Error = BoxError;
    type Future = buffer::future::ResponseFuture<DispatchFuture<Res>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.buffer.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        self.buffer.call(request)
    }
}

impl<Req: Send + 'static, Res: 'static> Clone for Pool<Req, Res> {
    fn clone(&self) -> Self {
        Self {
            buffer: self.buffer.clone(),
            circuit: self.circuit.clone(),
        }
    }
}

impl<Req, Res> fmt::Debug for Pool<Req, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("circuit", &self.circuit)
            .finish_non_exhaustive()
    }
}

/// The same as [`per_endpoint`](CircuitBreakerLayer::per_endpoint), so that [`Pool`] takes either.
impl<C> From<CircuitBreakerLayer<C>> for EndpointLayer<C> {
    fn from(layer: CircuitBreakerLayer<C>) -> Self {
        layer.per_endpoint()
    }
}

/// Makes `fastrand::seed` reproduce the balancer's choices, as it does the circuits' jitter.
struct BalancerRng(fastrand::Rng);

impl Rng for BalancerRng {
    fn next_u64(&mut self) -> u64 {
        self.0.u64(..)
    }
}
