//! Outlier detection, in which one endpoint's circuit sends commands to another's.

use tower::Layer;

use super::{check_model, record_call, spawn_thread};
use crate::{Circuit, CircuitBreakerLayer, Outcome, Reason, State, classify};

/// Three endpoints, of which one may be ejected. The first has been.
fn build_pool_at_ejection_limit() -> [Circuit; 3] {
    // A slow-call limit makes every call timed, although the sampler's budget is zero.
    let settings = Circuit::builder().slow_call_limit(std::time::Duration::from_hours(1));
    let parent = settings.max_ejection_ratio(0.5).build().unwrap();
    let layer = CircuitBreakerLayer::new(classify::Errors)
        .with_circuit(parent)
        .per_endpoint();
    let endpoints = [(); 3].map(|()| layer.layer(()).circuit().clone());
    for endpoint in &endpoints {
        (0..20).for_each(|_| record_call(endpoint, Outcome::Success));
    }
    while endpoints[0].state() == State::Closed {
        record_call(&endpoints[0], Outcome::Failure);
    }
    assert_eq!(endpoints[0].snapshot().reason, Reason::Outlier);
    endpoints
}

#[test]
fn outlier_is_readmitted_when_peer_opens_during_its_call() {
    check_model(|| {
        let [outlier, peer, _healthy] = build_pool_at_ejection_limit();

        let caller = spawn_thread(&outlier, |outlier| drop(outlier.try_acquire()));
        peer.trip();
        caller.join().unwrap();

        assert_eq!(outlier.state(), State::HalfOpen);
    });
}

#[test]
fn outlier_is_readmitted_when_peers_are_removed_and_opened_concurrently() {
    check_model(|| {
        let [outlier, peer, removed] = build_pool_at_ejection_limit();

        let discovery = spawn_thread(&(), |()| drop(removed));
        peer.force_open();
        discovery.join().unwrap();

        assert_eq!(outlier.state(), State::HalfOpen);
    });
}
