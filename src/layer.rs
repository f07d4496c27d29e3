//! The layer, whose type records the choices made on it.

use std::fmt::{Debug, Display};
use std::hash::Hash;

use tower_layer::Layer;

use crate::circuit::Circuit;
use crate::classify::{Http, HttpWithBody};
use crate::keyed::{ByFn, ByHost, Circuits, Host, Keyed, LabelFormat, PerEndpoint};
use crate::selection::{CircuitFactory, HasParent};
use crate::service::CircuitBreaker;
use crate::service::when_open::{Fallback, Refuse, Respond, Wait};

/// Wraps a service in a circuit breaker.
///
/// A layer owns its circuit. Its clones, and all services made from it, share that circuit, so it
/// keeps its history where a framework applies the layer again for each route or connection.
///
/// Start with a classifier: [`http`](Self::http), `grpc` or [`new`](Self::new). Then, in any order,
/// you may give it a [configured circuit](Self::with_circuit), split it by [key](crate::keyed), and
/// choose [what happens when it is open](crate::when_open). Choices that exclude one another do not
/// compile:
///
/// ```compile_fail,E0599
/// tower_breaker::CircuitBreakerLayer::http().per_host().wait_when_open();
/// ```
/// ```compile_fail,E0599
/// tower_breaker::CircuitBreakerLayer::http().wait_when_open().respond_when_open();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CircuitBreakerLayer<C, K = Circuit, O = Refuse> {
    pub(crate) classifier: C,
    pub(crate) circuits: K,
    pub(crate) when_open: O,
}

impl<C> CircuitBreakerLayer<C> {
    /// A layer that classifies results with `classifier`, such as [`Errors`](crate::classify::Errors).
    pub fn new(classifier: C) -> Self {
        Self {
            classifier,
            circuits: Circuit::default(),
            when_open: Refuse,
        }
    }

    /// Keeps callers in `poll_ready` while the circuit is open, for queue consumers and others that
    /// should pause rather than fail. It needs a tokio runtime with timers.
    ///
    /// A ready service may return to `Pending`. While half-open, it holds a probe slot until it is
    /// called or dropped, for up to one second. `call` may refuse only after that or a transition.
    pub fn wait_when_open(self) -> CircuitBreakerLayer<C, Circuit, Wait> {
        self.with_mode(Wait)
    }

    /// Gives each service that the layer wraps a circuit of its own, and
    /// [waits when open](Self::wait_when_open), which makes a balancer skip an open endpoint.
    ///
    /// Wrap the balancer in `LoadShed` to fail fast when every endpoint is open.
    pub fn per_endpoint(self) -> CircuitBreakerLayer<C, PerEndpoint, Wait> {
        self.wait_when_open().map_circuits(PerEndpoint::new)
    }
}

impl CircuitBreakerLayer<Http> {
    /// A layer for HTTP clients and servers, with the [`Http`] classifier.
    pub fn http() -> Self {
        Self::new(Http::new())
    }
}

#[cfg(feature = "tonic")]
impl CircuitBreakerLayer<crate::classify::Grpc> {
    /// A layer for tonic clients and servers, with the [`Grpc`](crate::classify::Grpc) classifier.
    pub fn grpc() -> Self {
        Self::new(crate::classify::Grpc::new())
    }
}

impl<K, O> CircuitBreakerLayer<Http, K, O> {
    /// Defers each success until its body ends, so that a stream that breaks after its 200 is a
    /// failure. The body becomes a [`WatchedBody`](crate::classify::WatchedBody), except that a
    /// `reqwest::Response` keeps its type.
    pub fn watch_body(self) -> CircuitBreakerLayer<HttpWithBody, K, O> {
        CircuitBreakerLayer {
            classifier: HttpWithBody::new(self.classifier),
            circuits: self.circuits,
            when_open: self.when_open,
        }
    }
}

impl<C, K: HasParent, O> CircuitBreakerLayer<C, K, O> {
    /// The layer's circuit. In a keyed or per-endpoint layer it is the parent of all the circuits
    /// created from it: see [`Circuit`].
    pub fn circuit(&self) -> &Circuit {
        self.circuits.get_parent()
    }

    /// Uses `circuit`, which may have settings of its own or be shared, in place of a default one.
    pub fn with_circuit(self, circuit: Circuit) -> Self {
        self.map_circuits(|circuits| circuits.with_parent(circuit))
    }
}

impl<C, K> CircuitBreakerLayer<C, K> {
    /// For servers: responds to a refused call with 503 and `Retry-After`, or with `UNAVAILABLE`, so that
    /// the service's error stays `Infallible`.
    ///
    /// Add `per_route()` or `per_grpc_method()`, or one failing route opens the circuit for all.
    pub fn respond_when_open(self) -> CircuitBreakerLayer<C, K, Respond> {
        self.with_mode(Respond)
    }

    /// Sends each refused request to a clone of `service`, once that is ready. It must give the same
    /// response type, and may have a breaker of its own.
    pub fn fallback<F>(self, service: F) -> CircuitBreakerLayer<C, K, Fallback<F>> {
        self.with_mode(Fallback(service))
    }

    fn with_mode<O>(self, when_open: O) -> CircuitBreakerLayer<C, K, O> {
        CircuitBreakerLayer {
            classifier: self.classifier,
            circuits: self.circuits,
            when_open,
        }
    }
}

impl<C, O: sealed::NonWaitingMode> CircuitBreakerLayer<C, Circuit, O> {
    /// Keeps a circuit for each scheme, host and port, so that a failing host affects no other.
    /// Requests whose URI has no host share one. See [`keyed`](crate::keyed) for readiness and bounds.
    pub fn per_host(self) -> CircuitBreakerLayer<C, Keyed<ByHost, Host>, O> {
        self.into_keyed(ByHost, LabelFormat::Host)
    }

    /// Keeps a circuit for each key that `key` returns, such as a tenant or a shard. Where requests
    /// may lack one, return an `Option`, and they share the circuit of `None`. Return an owned key:
    /// an enum compiles under `tokio::spawn` where a `&'static str` does not.
    ///
    /// A key may be a secret, so logs, metrics, stores and `Debug` show only a digest of it, unless
    /// you add [`with_key_labels`](CircuitBreakerLayer::with_key_labels). See [`keyed`](crate::keyed)
    /// for readiness and bounds.
    pub fn per_key<F, Req, Key>(self, key: F) -> CircuitBreakerLayer<C, Keyed<ByFn<F>, Key>, O>
    where
        F: Fn(&Req) -> Key,
        Key: Hash + Eq + Clone + Debug,
    {
        self.into_keyed(ByFn(key), LabelFormat::Digest)
    }

    /// Keeps a circuit for each route of an axum `Router`, keyed by its pattern, such as
    /// `/users/{id}`, or `/assets/{*path}` for a service nested at `/assets`. Requests that match
    /// no route share one.
    #[cfg(feature = "axum")]
    pub fn per_route(self) -> CircuitBreakerLayer<C, Keyed<crate::keyed::ByRoute, String>, O> {
        self.into_keyed(crate::keyed::ByRoute, LabelFormat::Readable)
    }

    /// Keeps a circuit for each gRPC method, keyed by its path, such as `/shop.Orders/Get`. Paths
    /// of more than 256 bytes share one.
    #[cfg(feature = "tonic")]
    pub fn per_grpc_method(
        self,
    ) -> CircuitBreakerLayer<C, Keyed<crate::keyed::ByGrpcMethod, String>, O> {
        self.into_keyed(crate::keyed::ByGrpcMethod, LabelFormat::Readable)
    }

    fn into_keyed<Extractor, Key>(
        self,
        extractor: Extractor,
        label_format: LabelFormat,
    ) -> CircuitBreakerLayer<C, Keyed<Extractor, Key>, O> {
        self.map_circuits(|parent| Keyed::new(extractor, parent, label_format))
    }
}

impl<C, F, Key, O> CircuitBreakerLayer<C, Keyed<ByFn<F>, Key>, O> {
    /// Shows each key [as text](Circuit::key) in logs, metrics, stores and `Debug`, in place of its
    /// digest. Use it only if no key is a secret, and before the layer has any circuits.
    pub fn with_key_labels(self) -> Self {
        self.map_circuits(|keyed| keyed.with_label_format(LabelFormat::Readable))
    }
}

impl<C, Extractor, Key, O> CircuitBreakerLayer<C, Keyed<Extractor, Key>, O> {
    /// The layer's circuits, to list and look up.
    pub fn circuits(&self) -> &Circuits<Key> {
        &self.circuits.circuits
    }

    /// How many of the layer's circuits are open or half-open.
    pub fn count_open_members(&self) -> usize {
        self.circuits().count_open_members()
    }
}

impl<C> CircuitBreakerLayer<C, PerEndpoint, Wait> {
    /// The circuits of the endpoints that still exist, in the order in which they were wrapped.
    /// Layers that share their [`circuit`](Self::circuit) also share this list.
    pub fn circuits(&self) -> Vec<Circuit> {
        self.circuit().list_members()
    }

    /// How many of those [`circuits`](Self::circuits) are open or half-open.
    pub fn count_open_members(&self) -> usize {
        self.circuit().count_open_members()
    }

    /// Identifies the next services that the layer wraps by `key`, such as an address, in logs,
    /// metrics and snapshots. Without it, an endpoint's key is its index from 0.
    ///
    /// Call it on a clone for each endpoint: `layer.clone().with_endpoint_key(address).layer(service)`.
    pub fn with_endpoint_key(mut self, key: impl Display) -> Self {
        self.circuits.endpoint_key = Some(key.to_string().into());
        self
    }
}

impl<C, K, O> CircuitBreakerLayer<C, K, O> {
    fn map_circuits<New>(self, map: impl FnOnce(K) -> New) -> CircuitBreakerLayer<C, New, O> {
        CircuitBreakerLayer {
            classifier: self.classifier,
            circuits: map(self.circuits),
            when_open: self.when_open,
        }
    }
}

impl<S, C: Clone, K: CircuitFactory, O: Clone> Layer<S> for CircuitBreakerLayer<C, K, O> {
    type Service = CircuitBreaker<S, C, K::Circuits, O>;

    fn layer(&self, inner: S) -> Self::Service {
        CircuitBreaker::new(
            inner,
            self.classifier.clone(),
            self.circuits.create_circuits(),
            self.when_open.clone(),
        )
    }
}

mod sealed {
    use super::{Fallback, Refuse, Respond};

    #[diagnostic::on_unimplemented(
        message = "a keyed circuit breaker cannot wait, since `poll_ready` does not see the request"
    )]
    pub trait NonWaitingMode {}
    impl NonWaitingMode for Refuse {}
    impl NonWaitingMode for Respond {}
    impl<F> NonWaitingMode for Fallback<F> {}
}
