//! A layer's circuit and the members that follow it.

use tower::Layer;

use super::{build_single_failure_settings, check_model, spawn_thread};
use crate::keyed::PerEndpoint;
use crate::when_open::Wait;
use crate::{Circuit, CircuitBreakerLayer, Reason, State, classify};

type EndpointLayer = CircuitBreakerLayer<classify::Errors, PerEndpoint, Wait>;

fn build_endpoint_layer() -> EndpointLayer {
    CircuitBreakerLayer::new(classify::Errors).per_endpoint()
}

fn add_member(layer: &EndpointLayer) -> Circuit {
    layer.layer(()).circuit().clone()
}

fn create_member_during(layer: &EndpointLayer, run_command: impl FnOnce(&Circuit)) -> Circuit {
    let creator = spawn_thread(layer, add_member);
    run_command(layer.circuit());
    creator.join().unwrap()
}

#[test]
fn member_created_during_force_open_is_forced() {
    check_model(|| {
        let member = create_member_during(&build_endpoint_layer(), Circuit::force_open);
        assert_eq!(member.state(), State::Open);
    });
}

#[test]
fn member_created_during_release_is_released() {
    check_model(|| {
        let layer = build_endpoint_layer();
        layer.circuit().force_open();
        let member = create_member_during(&layer, Circuit::release);
        assert!(member.try_acquire().is_ok());
    });
}

#[test]
fn member_created_during_reconfigure_has_new_settings() {
    check_model(|| {
        let member = create_member_during(&build_endpoint_layer(), |parent| {
            parent
                .reconfigure(build_single_failure_settings().dry_run(true))
                .unwrap();
        });
        assert!(member.snapshot().dry_run);
    });
}

#[test]
fn concurrent_commands_leave_member_and_parent_consistent() {
    check_model(|| {
        let layer = build_endpoint_layer();
        let (parent, member) = (layer.circuit(), add_member(&layer));

        let operator = spawn_thread(parent, Circuit::release);
        parent.force_open();
        operator.join().unwrap();

        let is_forced = |circuit: &Circuit| circuit.snapshot().reason == Reason::Forced;
        assert_eq!(is_forced(&member), is_forced(parent));
    });
}

#[test]
fn concurrent_reconfigures_leave_member_and_parent_consistent() {
    check_model(|| {
        let layer = build_endpoint_layer();
        let (parent, member) = (layer.circuit(), add_member(&layer));

        let operator = spawn_thread(parent, |parent| {
            parent.reconfigure(build_single_failure_settings().dry_run(true))
        });
        parent.reconfigure(build_single_failure_settings()).unwrap();
        operator.join().unwrap().unwrap();

        assert_eq!(member.snapshot().dry_run, parent.snapshot().dry_run);
    });
}
