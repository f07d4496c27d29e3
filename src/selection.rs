//! The sealed traits through which a layer and a service use one circuit or a group of them.

use crate::circuit::{Circuit, Permit};
use crate::error::CircuitOpen;
use crate::machine::AdmissionMode;

/// One circuit, or a group with a parent circuit.
pub trait HasParent {
    fn get_parent(&self) -> &Circuit;

    fn with_parent(self, parent: Circuit) -> Self;
}

/// Creates the circuits of each service that a layer wraps.
pub trait CircuitFactory {
    type Circuits;

    fn create_circuits(&self) -> Self::Circuits;
}

/// Finds the circuit of a request.
pub trait SelectCircuit<Req>: HasParent {
    /// Whether the circuit depends on the request, and so is unknown in `poll_ready`.
    const IS_KEYED: bool;

    fn admit_call(&self, request: &Req, mode: AdmissionMode) -> Result<Permit, CircuitOpen>;
}

impl HasParent for Circuit {
    #[inline]
    fn get_parent(&self) -> &Circuit {
        self
    }

    fn with_parent(self, parent: Circuit) -> Self {
        parent
    }
}

impl CircuitFactory for Circuit {
    type Circuits = Self;

    fn create_circuits(&self) -> Self {
        Circuit::attach_service(self)
    }
}

impl<Req> SelectCircuit<Req> for Circuit {
    const IS_KEYED: bool = false;

    #[inline(always)]
    fn admit_call(&self, _: &Req, mode: AdmissionMode) -> Result<Permit, CircuitOpen> {
        Circuit::admit_call(self, mode)
    }
}
