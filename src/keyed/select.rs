//! Connects a key extractor and a map of circuits to a layer and its services.

use super::circuits::Circuits;
use super::extract::KeyExtractor;
use super::label::LabelFormat;
use crate::circuit::{Circuit, Permit};
use crate::error::CircuitOpen;
use crate::machine::AdmissionMode;
use crate::selection::{CircuitFactory, HasParent, SelectCircuit};

/// Represents a keyed layer's circuits in its type: `Extractor` finds a request's `Key`.
#[derive(Clone, Debug)]
pub struct Keyed<Extractor, Key> {
    extractor: Extractor,
    pub(crate) circuits: Circuits<Key>,
}

impl<Extractor, Key> Keyed<Extractor, Key> {
    pub(crate) fn new(extractor: Extractor, parent: Circuit, label_format: LabelFormat) -> Self {
        Self {
            extractor,
            circuits: Circuits::new(parent, label_format),
        }
    }

    /// Starts a new map, so that clones of the layer keep their own format.
    pub(crate) fn with_label_format(self, label_format: LabelFormat) -> Self {
        let parent = self.get_parent().clone();
        Self::new(self.extractor, parent, label_format)
    }
}

impl<Extractor, Key> HasParent for Keyed<Extractor, Key> {
    #[inline]
    fn get_parent(&self) -> &Circuit {
        &self.circuits.map.parent
    }

    fn with_parent(self, parent: Circuit) -> Self {
        Self::new(self.extractor, parent, self.circuits.map.label_format)
    }
}

impl<Extractor: Clone, Key: Clone> CircuitFactory for Keyed<Extractor, Key> {
    type Circuits = Self;

    fn create_circuits(&self) -> Self {
        self.clone()
    }
}

impl<Req, Extractor: KeyExtractor<Req, Key>, Key> SelectCircuit<Req> for Keyed<Extractor, Key> {
    const IS_KEYED: bool = true;

    #[inline(always)]
    fn admit_call(&self, request: &Req, _: AdmissionMode) -> Result<Permit, CircuitOpen> {
        self.extractor.admit_request(request, &self.circuits)
    }
}
