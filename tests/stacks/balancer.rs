//! `per_endpoint()` under tower's balancer.

use axum::body::Body;
use http::{Request, Response};
use hyper::body::Incoming;
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::load::{
    CompleteOnResponse, Constant, Load, PeakEwma, PeakEwmaDiscover, PendingRequests,
    PendingRequestsDiscover,
};
use tower::load_shed::{LoadShed, error::Overloaded};
use tower::util::BoxService;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_breaker::{Circuit, CircuitBreakerLayer, State};

use crate::backend::{Backend, build_client, build_get_request};
use crate::support::{millis, secs};
use crate::{build_single_failure_circuit, run_with_timeout};

type Endpoint = BoxService<Request<Body>, Response<Incoming>, BoxError>;

fn build_endpoint(backend: &Backend) -> Endpoint {
    let url = backend.url.clone();
    build_client()
        .map_request(move |_| build_get_request(&url))
        .map_err(Into::into)
        .boxed()
}

async fn start_backends(statuses: [u16; 3]) -> [Backend; 3] {
    let [a, b, c] = statuses.map(Backend::start_with_status);
    [a.await, b.await, c.await]
}

async fn send_request<S>(pool: &mut S) -> Result<u16, BoxError>
where
    S: Service<Request<Body>, Response = Response<Incoming>, Error = BoxError>,
{
    let response = pool.ready().await?.call(build_get_request("/")).await?;
    Ok(response.status().as_u16())
}

/// The first of the three endpoints is the dead one.
async fn assert_dead_endpoint_is_avoided<S>(mut pool: S, dead: &Backend, circuits: &[Circuit])
where
    S: Service<Request<Body>, Response = Response<Incoming>, Error = BoxError>,
{
    let mut failure_count = 0;
    for _ in 0..1500 {
        failure_count += usize::from(!matches!(send_request(&mut pool).await, Ok(200)));
    }
    assert!(failure_count <= 45, "{failure_count} of 1,500 calls failed");
    assert!(
        circuits[1..]
            .iter()
            .all(|circuit| circuit.snapshot().totals.opened == 0)
    );
    // A balancer that has found the dead endpoint slow may stop selecting it before its circuit opens.
    circuits[0].trip();

    dead.set_status(200);
    run_with_timeout(async {
        while circuits[0].state() != State::Closed {
            assert_eq!(send_request(&mut pool).await.unwrap(), 200);
        }
    })
    .await;
}

#[tokio::test]
async fn peak_ewma_avoids_a_dead_endpoint_until_recovery() {
    let backends = start_backends([503, 200, 200]).await;
    let layer = CircuitBreakerLayer::http().per_endpoint();
    let endpoints = ServiceList::new(backends.each_ref().map(|b| layer.layer(build_endpoint(b))));
    let loaded =
        PeakEwmaDiscover::new(endpoints, millis(1), secs(1), CompleteOnResponse::default());
    assert_dead_endpoint_is_avoided(Balance::new(loaded), &backends[0], &layer.circuits()).await;
}

#[tokio::test]
async fn pending_requests_avoids_a_dead_endpoint_until_recovery() {
    let backends = start_backends([503, 200, 200]).await;
    let layer = CircuitBreakerLayer::http().per_endpoint();
    let endpoints = ServiceList::new(backends.each_ref().map(|b| layer.layer(build_endpoint(b))));
    let loaded = PendingRequestsDiscover::new(endpoints, CompleteOnResponse::default());
    assert_dead_endpoint_is_avoided(Balance::new(loaded), &backends[0], &layer.circuits()).await;
}

#[tokio::test]
async fn breaker_forwards_load_when_outside_peak_ewma() {
    let backends = start_backends([503, 200, 200]).await;
    let layer = CircuitBreakerLayer::http().per_endpoint();
    let endpoints = backends.each_ref().map(|backend| {
        let completion = CompleteOnResponse::default();
        layer.layer(PeakEwma::new(
            build_endpoint(backend),
            millis(1),
            1e9,
            completion,
        ))
    });
    let pool = Balance::new(ServiceList::new(endpoints));
    assert_dead_endpoint_is_avoided(pool, &backends[0], &layer.circuits()).await;
}

#[test]
fn breaker_reports_load_of_inner_service() {
    let service = CircuitBreakerLayer::http().layer(Constant::new((), 7));
    assert_eq!(service.load(), 7);
}

#[tokio::test]
async fn load_shed_fails_fast_while_every_endpoint_is_open() {
    let backends = start_backends([503; 3]).await;
    let layer = CircuitBreakerLayer::http()
        .with_circuit(build_single_failure_circuit())
        .per_endpoint();
    let endpoints = backends.each_ref().map(|backend| {
        PendingRequests::new(
            layer.layer(build_endpoint(backend)),
            CompleteOnResponse::default(),
        )
    });
    let mut pool = LoadShed::new(Balance::new(ServiceList::new(endpoints)));

    for _ in &backends {
        assert_eq!(send_request(&mut pool).await.unwrap(), 503);
    }
    for _ in 0..10 {
        assert!(
            run_with_timeout(send_request(&mut pool))
                .await
                .unwrap_err()
                .is::<Overloaded>()
        );
    }
    assert_eq!(backends.each_ref().map(Backend::get_request_count), [1; 3]);

    backends[1].set_status(200);
    layer.circuits()[1].reset();
    assert_eq!(send_request(&mut pool).await.unwrap(), 200);
}

#[test]
fn layer_lists_only_live_endpoints() {
    let layer = CircuitBreakerLayer::http().per_endpoint();
    let [first, _second] = [(), ()].map(|service| layer.layer(service));
    assert_eq!(layer.circuits().len(), 2);
    drop(first);
    let remaining = layer.circuits();
    assert_eq!(
        remaining.iter().map(Circuit::key).collect::<Vec<_>>(),
        [Some("1")]
    );
}
