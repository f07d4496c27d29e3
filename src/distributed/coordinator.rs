//! The handle that registers circuits and owns the background task.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::AbortHandle;

use super::client::StoreClient;
use super::registration::Registration;
use super::store::Store;
use super::task::{TaskState, run_exchanges};
use crate::circuit::WeakCircuit;
use crate::sync::ignore_poison;
use crate::{Circuit, InvalidSetting};

/// One replica's connection to its fleet. See the [module guide](super).
///
/// Clones are the same coordinator. When the last is dropped its task stops, and its circuits are
/// released from the fleet's outages and overrides.
#[derive(Clone)]
#[must_use = "dropping the coordinator stops the sharing of state"]
pub struct Coordinator(Arc<Inner>);

struct Inner {
    store: StoreClient,
    circuits: Mutex<BTreeMap<Arc<str>, WeakCircuit>>,
    new_registrations: UnboundedSender<Registration>,
    task_state: Arc<TaskState>,
    task: AbortHandle,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Coordinator {
    /// Spawns the task that exchanges state with `store`. It is idle until a circuit is registered.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new(store: impl Store) -> Self {
        let store = StoreClient::new(store);
        let task_state = Arc::<TaskState>::default();
        let (sender, receiver) = mpsc::unbounded_channel();
        let task = tokio::spawn(run_exchanges(store.clone(), task_state.clone(), receiver));
        Self(Arc::new(Inner {
            store,
            circuits: Mutex::default(),
            new_registrations: sender,
            task_state,
            task: task.abort_handle(),
        }))
    }

    /// Sets how many replicas must see failures before the others open. The default is a majority
    /// of the live replicas and at least 3, or both replicas of a fleet of two.
    ///
    /// Set it where each key is used by a few replicas only. That many broken
    /// replicas can then open one that has had no recent success.
    ///
    /// # Errors
    ///
    /// If `replica_count` is 0.
    pub fn with_quorum(self, replica_count: u32) -> Result<Self, InvalidSetting> {
        if replica_count == 0 {
            return Err(InvalidSetting::new("quorum", "must be at least 1"));
        }
        self.0.task_state.quorum.store(replica_count, Relaxed);
        Ok(self)
    }

    /// Shares `circuit` with the circuits of the same name in other replicas. For the circuit of a
    /// keyed or per-endpoint layer, it shares each present and future member by its key.
    ///
    /// The coordinator does not keep `circuit` alive. Registering it again has no effect.
    ///
    /// # Errors
    ///
    /// If `circuit` has no name, is a member of a layer, or has the name of another circuit that is
    /// registered here.
    pub fn register_circuit(&self, circuit: &Circuit) -> Result<(), InvalidSetting> {
        let Some(name) = circuit.name() else {
            let fix = "is required to share a circuit: use `Circuit::builder().name(..)`";
            return Err(InvalidSetting::new("name", fix));
        };
        if circuit.key().is_some() {
            let fix = "must not be a member of a layer: register `layer.circuit()`";
            return Err(InvalidSetting::new("circuit", fix));
        }
        let mut circuits = ignore_poison(self.0.circuits.lock());
        circuits.retain(|_, circuit| circuit.upgrade().is_some());
        match circuits.get(name).and_then(WeakCircuit::upgrade) {
            Some(registered) if registered.get_id() == circuit.get_id() => Ok(()),
            Some(_) => {
                let fix = format!("must be unique, and a circuit named {name:?} is registered");
                Err(InvalidSetting::new("name", fix))
            }
            None => {
                circuits.insert(name.into(), circuit.downgrade());
                // It fails only after the runtime has shut down.
                _ = (self.0.new_registrations).send(Registration::new(name.into(), circuit));
                Ok(())
            }
        }
    }

    /// Whether the latest exchange with the store succeeded. It is false before the first.
    pub fn is_store_available(&self) -> bool {
        self.0.task_state.is_store_available.load(Relaxed) && !self.0.task.is_finished()
    }

    pub(super) fn get_store(&self) -> &StoreClient {
        &self.0.store
    }
}

impl fmt::Debug for Coordinator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Coordinator")
            .field("is_store_available", &self.is_store_available())
            .finish_non_exhaustive()
    }
}
