//! One circuit for each endpoint of a balancer.

mod credentials;
mod outlier;

use std::sync::Arc;

use self::credentials::remove_credentials;
use self::outlier::{OutlierDetector, PeerGroup};
use crate::circuit::Circuit;
use crate::selection::{CircuitFactory, HasParent};
use crate::telemetry::{KeyKind, MemberKey};

/// Marks a layer that creates [a circuit for each service](crate::CircuitBreakerLayer::per_endpoint).
///
/// The services that one such layer and its clones wrap are peers for outlier detection.
#[derive(Clone, Debug)]
pub struct PerEndpoint {
    parent: Circuit,
    peer_group: Arc<PeerGroup>,
    pub(crate) endpoint_key: Option<Arc<str>>,
}

impl PerEndpoint {
    pub(crate) fn new(parent: Circuit) -> Self {
        Self {
            parent: parent.into_group(),
            peer_group: Arc::default(),
            endpoint_key: None,
        }
    }
}

impl HasParent for PerEndpoint {
    fn get_parent(&self) -> &Circuit {
        &self.parent
    }

    fn with_parent(self, parent: Circuit) -> Self {
        Self {
            endpoint_key: self.endpoint_key,
            ..Self::new(parent)
        }
    }
}

impl CircuitFactory for PerEndpoint {
    type Circuits = Circuit;

    fn create_circuits(&self) -> Circuit {
        let key = self.endpoint_key.clone().map(build_member_key);
        let circuit = self
            .parent
            .create_member(|index| key.or_else(|| Some(MemberKey::from_index(index))));
        let detector = OutlierDetector::new(self.peer_group.clone(), &circuit);
        circuit.set_peer_comparison(Box::new(detector));
        circuit
    }
}

fn build_member_key(text: Arc<str>) -> MemberKey {
    MemberKey {
        label: remove_credentials(&text).into(),
        text,
        kind: KeyKind::Other,
    }
}
