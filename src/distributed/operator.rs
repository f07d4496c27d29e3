//! Overrides for a whole fleet, and the fleet's view of a circuit.

use std::collections::BTreeSet;
use std::slice;
use std::sync::Arc;

use tower::BoxError;

use super::Coordinator;
use super::format::{Key, Override};
use super::protocol::{self, MAX_KEY_COUNT, Protocol};

/// The circuits that an override applies to: `"billing"` for the circuit of that name with all its
/// members, or `("billing", key)` for one member.
///
/// `key` is the member's key, or its label as logs and [`FleetView`] show it. It is stored as given,
/// so give the label of a key that is a secret. A host is `scheme://host:port` in lower case, and
/// its default port is optional.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    circuit_name: String,
    key: Key,
}

impl From<&str> for Scope {
    fn from(circuit_name: &str) -> Self {
        Self {
            circuit_name: circuit_name.to_owned(),
            key: Key::Root,
        }
    }
}

impl From<(&str, &str)> for Scope {
    fn from((circuit_name, key): (&str, &str)) -> Self {
        Self {
            circuit_name: circuit_name.to_owned(),
            key: Key::Member(key.into()),
        }
    }
}

/// What the store holds for one circuit name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct FleetView {
    /// Replicas that have made an exchange for this name in the last 30 s.
    pub replica_count: u32,
    /// The circuits that have votes, an outage or an override, ordered by key.
    pub circuits: Vec<CircuitView>,
}

/// The fleet's state of one circuit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CircuitView {
    /// The member's key label, or `None` for the registered circuit.
    pub key: Option<Arc<str>>,
    /// Replicas that have reported failures in the last 30 s, and since the last reported success.
    pub failing_replica_count: u32,
    /// Whether a quorum has declared an outage.
    pub is_outage: bool,
    /// The override that was set for this key.
    pub active_override: Option<Override>,
}

impl Coordinator {
    /// Makes every replica [force](crate::Circuit::force_open) the circuits in `scope` open at its
    /// next exchange, until [`release_override`](Self::release_override). This coordinator needs no
    /// registered circuit.
    ///
    /// # Errors
    ///
    /// If the store fails or does not reply within 2 s, when the override may or may not be stored, or
    /// if the circuit name already has 1,024 overrides.
    pub async fn force_open(&self, scope: impl Into<Scope>) -> Result<(), BoxError> {
        self.write_override(scope.into(), Some(Override::ForcedOpen))
            .await
    }

    /// Like [`force_open`](Self::force_open), but forces the circuits closed.
    ///
    /// # Errors
    ///
    /// As for `force_open`.
    pub async fn force_closed(&self, scope: impl Into<Scope>) -> Result<(), BoxError> {
        self.write_override(scope.into(), Some(Override::ForcedClosed))
            .await
    }

    /// Removes the override that was set for exactly this `scope`, if there is one.
    ///
    /// # Errors
    ///
    /// If the store fails or does not reply within 2 s.
    pub async fn release_override(&self, scope: impl Into<Scope>) -> Result<(), BoxError> {
        self.write_override(scope.into(), None).await
    }

    async fn write_override(&self, scope: Scope, value: Option<Override>) -> Result<(), BoxError> {
        let circuit_name = &scope.circuit_name;
        let transaction = Protocol { circuit_name }.build_override_update(&scope.key, value);
        let store = self.get_store();
        let replies = store.execute_transactions(slice::from_ref(&transaction));
        if replies.await?[0].len() < transaction.len() {
            let message = format!("{circuit_name:?} has {MAX_KEY_COUNT} overrides: release one");
            return Err(message.into());
        }
        Ok(())
    }

    /// Reads what the store holds for the circuits named `circuit_name`.
    ///
    /// # Errors
    ///
    /// If the store fails or does not reply within 2 s.
    pub async fn read_fleet_view(&self, circuit_name: &str) -> Result<FleetView, BoxError> {
        let (store, protocol) = (self.get_store(), Protocol { circuit_name });
        let queries = [
            protocol.build_state_query(),
            protocol.build_active_keys_query(),
        ];
        let replies = store.execute_transactions(&queries).await?;
        let state = protocol::parse_fleet_state(&replies[0])?;
        let mut keys = BTreeSet::from_iter(protocol::parse_active_keys(&replies[1])?);
        keys.extend(state.outages.iter().chain(state.overrides.keys()).cloned());

        let queries = Vec::from_iter(keys.iter().map(|key| protocol.build_vote_count_query(key)));
        let mut circuits = Vec::new();
        // A script without keys would go to any node of a cluster.
        if !queries.is_empty() {
            let replies = store.execute_transactions(&queries).await?;
            for (key, replies) in keys.into_iter().zip(replies) {
                circuits.push(CircuitView {
                    failing_replica_count: protocol::parse_vote_count(&replies)?,
                    is_outage: state.outages.contains(&key),
                    active_override: state.overrides.get(&key).copied(),
                    key: match key {
                        Key::Root => None,
                        Key::Member(label) => Some(label),
                    },
                });
            }
        }
        circuits.retain(|circuit| {
            circuit.failing_replica_count > 0
                || circuit.is_outage
                || circuit.active_override.is_some()
        });
        Ok(FleetView {
            replica_count: state.replica_count,
            circuits,
        })
    }
}
