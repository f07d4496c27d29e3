//! The public handle to a keyed layer's circuits.

use std::borrow::Borrow;
use std::fmt::{self, Debug};
use std::hash::Hash;
use std::sync::Arc;

use super::label::LabelFormat;
use super::map::CircuitMap;
use crate::circuit::Circuit;
use crate::machine::StateMachine;
use crate::shards::ShardedArc;
use crate::telemetry::State;

/// The circuits of a keyed layer. Clones are cheap, and refer to the same circuits.
pub struct Circuits<Key> {
    pub(super) map: ShardedArc<CircuitMap<Key>>,
}

impl<Key> Circuits<Key> {
    pub(super) fn new(parent: Circuit, label_format: LabelFormat) -> Self {
        Self {
            map: ShardedArc::new(Arc::new(CircuitMap::new(parent, label_format))),
        }
    }

    /// The circuit that requests with no host, route or method share, once there has been one.
    /// Under `per_key` every request has a key, even if that is `None`.
    pub fn keyless(&self) -> Option<Circuit> {
        self.map.get_keyless_circuit().cloned()
    }

    /// Every circuit, in the order of their [keys as text](Circuit::key).
    pub fn list(&self) -> Vec<Circuit> {
        let mut circuits = self.map.list_circuits();
        circuits.sort_unstable_by(|left, right| left.key().cmp(&right.key()));
        circuits
    }

    /// How many of the circuits are open or half-open.
    pub fn count_open_members(&self) -> usize {
        let is_open =
            |circuit: &&Circuit| circuit.read_machine(StateMachine::get_state) != State::Closed;
        self.map.list_circuits().iter().filter(is_open).count()
    }

    /// How many calls have passed with no circuit, because the layer had
    /// [`max_keys`](crate::Settings::max_keys) circuits and could evict none.
    pub fn count_untracked_calls(&self) -> u64 {
        self.map.count_untracked_calls()
    }
}

impl<Key: Hash + Eq + Clone + Debug> Circuits<Key> {
    /// The circuit for `key`, if there is one. String keys can be given as `&str`.
    pub fn get<Q>(&self, key: &Q) -> Option<Circuit>
    where
        Key: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.map.get_circuit(key)
    }

    /// The circuit for `key`, created now if necessary, so that it can be forced before its first
    /// call. `None` if the layer is full and can evict no circuit.
    pub fn get_or_insert(&self, key: Key) -> Option<Circuit> {
        self.map.get_or_insert_circuit(key)
    }
}

impl<Key> Clone for Circuits<Key> {
    fn clone(&self) -> Self {
        Self {
            map: self.map.clone(),
        }
    }
}

impl<Key> Debug for Circuits<Key> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Circuits")
            .field("parent", &self.map.parent)
            .finish_non_exhaustive()
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    use super::{Circuit, Circuits, LabelFormat};

    #[test]
    fn member_hook_precedes_first_call_and_listener_can_use_map() {
        let parent = Circuit::default();
        let circuits = Circuits::<u8>::new(parent.clone(), LabelFormat::Readable);
        parent.set_member_hook(Box::new(Circuit::force_open));
        let listener_circuits = circuits.clone();
        parent.on_change(move |_, _| {
            listener_circuits.get_or_insert(1);
            listener_circuits.get_or_insert(2);
            drop(listener_circuits.map.admit_without_key());
        });

        let (sender, results) = mpsc::channel();
        thread::spawn(move || {
            let is_refused = circuits.map.admit_by_key(1).is_err();
            sender.send((is_refused, circuits.count_open_members()))
        });
        assert_eq!(results.recv_timeout(Duration::from_mins(1)), Ok((true, 3)));
    }
}
