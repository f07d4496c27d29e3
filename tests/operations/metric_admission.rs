//! Exporting metrics does not change which calls are admitted.

use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer, classify};

use crate::prometheus::build_exported_circuit;
use crate::support::secs;

#[tokio::test(start_paused = true)]
async fn waiting_caller_of_exported_circuit_waits_until_half_open() {
    let circuit = build_exported_circuit(Circuit::builder().name("waiting-caller"));
    circuit.trip_for(secs(5));
    let layer = CircuitBreakerLayer::new(classify::Errors).with_circuit(circuit);
    let backend = service_fn(async |()| Ok::<_, &str>(Instant::now()));
    let opened_at = Instant::now();
    let called_at = layer.wait_when_open().layer(backend).oneshot(()).await;
    assert_eq!(called_at.unwrap() - opened_at, secs(5));
}
