//! The circuit as a handle that threads can share. It knows nothing of Tower or HTTP.

mod admission;
mod commands;
mod counters;
mod deadline;
mod group;
mod members;
mod permit;
mod run;
mod shared;
mod waiter;
mod wakers;

use std::fmt;
use std::sync::{Arc, LazyLock, Weak};

use self::counters::CounterKind;
pub use self::permit::Permit;
use self::shared::Shared;
pub(crate) use self::waiter::Waiter;
use crate::error::CircuitId;
use crate::machine::{PeerComparison, StateMachine};
pub use crate::outcome::Outcome;
use crate::settings::{InvalidSetting, Settings};
use crate::shards::ShardedArc;
use crate::telemetry::{KeyKind, Observer, Snapshot, State, TotalKind, Transition};
use crate::time::Timestamp;

/// The health of one path to a backend. Clones are cheap, and are all the same circuit.
///
/// A layer creates a circuit for you. Create one yourself to choose its [`Settings`], to share it
/// between layers, or to guard calls without Tower:
///
/// ```
/// use tower_breaker::Circuit;
///
/// # async fn query_database() -> std::io::Result<u32> { Ok(7) }
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let circuit = Circuit::builder().name("database").build()?;
/// let row_count = circuit.run_future(query_database()).await?;
/// # Ok(())
/// # }
/// ```
///
/// [`run_closure`](Self::run_closure) does the same for blocking code. For a call that fits neither,
/// take a [`Permit`] with [`try_acquire`](Self::try_acquire) or [`acquire_permit`](Self::acquire_permit).
///
/// The circuit of a keyed or per-endpoint layer takes no calls from it, but controls all the
/// circuits created from it: its commands, new settings, listeners and metrics reach each of them.
#[derive(Clone)]
pub struct Circuit {
    shared: ShardedArc<Shared>,
}

/// A handle that does not keep its circuit alive.
#[derive(Clone)]
pub(crate) struct WeakCircuit(Weak<Shared>);

impl WeakCircuit {
    pub(crate) fn upgrade(&self) -> Option<Circuit> {
        self.0.upgrade().map(Circuit::new_unsharded)
    }
}

impl Settings {
    /// Creates a closed circuit with these settings.
    ///
    /// # Errors
    ///
    /// If a setting is invalid.
    pub fn build(self) -> Result<Circuit, InvalidSetting> {
        self.validate_values()?;
        Ok(Circuit::new(Arc::new(self)))
    }
}

impl Circuit {
    /// The default settings, to change and then [`build`](Settings::build).
    pub fn builder() -> Settings {
        Settings::default()
    }

    fn new(settings: Arc<Settings>) -> Self {
        let (observer, now) = (Observer::new(settings.name.clone(), None), Timestamp::now());
        let shared = Shared::new(StateMachine::new(settings, now), observer, None);
        Self {
            shared: ShardedArc::new(shared),
        }
    }

    fn new_unsharded(shared: Arc<Shared>) -> Self {
        Self {
            shared: ShardedArc::Plain(shared),
        }
    }

    /// The current state, even if the circuit has been idle.
    pub fn state(&self) -> State {
        self.read_current_machine(StateMachine::get_state)
    }

    /// The state, its cause and the totals.
    pub fn snapshot(&self) -> Snapshot {
        let shared = &self.shared;
        let mut snapshot = self.read_current_machine(StateMachine::build_snapshot);
        snapshot.name = shared.observer.get_name().cloned();
        snapshot.key = shared.observer.get_key().map(|key| key.text.clone());
        snapshot.key_label = shared.observer.get_key().map(|key| key.label.clone());
        snapshot.in_flight += shared.count_untimed_in_flight();
        for kind in TotalKind::VALUES {
            *snapshot.totals.get_mut(kind) += shared.sum_counter(CounterKind::Total(kind));
        }
        snapshot
    }

    /// The current settings, to change and pass to [`reconfigure`](Self::reconfigure).
    pub fn settings(&self) -> Settings {
        self.read_machine(|machine| Settings::clone(machine.get_settings()))
    }

    /// The name from the settings.
    pub fn name(&self) -> Option<&str> {
        self.shared.observer.get_name().map(|name| &**name)
    }

    /// For a circuit of a keyed layer, its key as text. For an endpoint's, the endpoint's key, or
    /// its index from 0 if it has none.
    pub fn key(&self) -> Option<&str> {
        self.shared.observer.get_key().map(|key| &*key.text)
    }

    /// Calls `listener` for each later change of state, once and in order.
    ///
    /// It runs outside any lock, on a thread that is using the circuit, so it should be quick. One
    /// caller runs it at most 16 times and leaves the rest to the next, and at most 10,000 changes
    /// are queued. It may use the circuit, and a panic in it affects no call. Its second argument is
    /// the circuit that changed: use that, since a captured clone would never be freed.
    ///
    /// With no background task, the end of a wait is reported at the next call or read.
    ///
    /// ```
    /// use tower_breaker::{Circuit, State};
    ///
    /// let circuit = Circuit::default();
    /// let (sender, changes) = std::sync::mpsc::channel();
    /// circuit.on_change(move |transition, _| drop(sender.send(transition.clone())));
    ///
    /// circuit.trip();
    /// assert_eq!(changes.try_recv().unwrap().to, State::Open);
    /// ```
    pub fn on_change(&self, listener: impl Fn(&Transition, &Circuit) + Send + Sync + 'static) {
        self.shared
            .observer
            .add_listener(move |transition, shared: &Arc<Shared>| {
                listener(transition, &Self::new_unsharded(shared.clone()));
            });
    }

    #[inline]
    pub(crate) fn get_id(&self) -> CircuitId {
        self.shared.get_id()
    }

    /// The key as it may appear in logs, metrics and stores.
    pub(crate) fn get_key_label(&self) -> Option<&str> {
        self.shared.observer.get_key().map(|key| &*key.label)
    }

    #[cfg_attr(not(feature = "distributed"), allow(dead_code))]
    pub(crate) fn get_key_kind(&self) -> Option<KeyKind> {
        self.shared.observer.get_key().map(|key| key.kind)
    }

    pub(crate) fn downgrade(&self) -> WeakCircuit {
        WeakCircuit(Arc::downgrade(&self.shared))
    }

    pub(crate) fn set_peer_comparison(&self, peers: Box<dyn PeerComparison>) {
        self.shared
            .run_step(|state| state.machine.set_peer_comparison(peers));
    }

    pub(crate) fn count_in_flight(&self) -> u64 {
        self.shared.count_untimed_in_flight() + self.read_machine(StateMachine::get_in_flight_count)
    }

    /// Catches up with the clock, which may run listeners, and reads the machine.
    pub(crate) fn read_current_machine<R>(&self, read: impl FnOnce(&StateMachine) -> R) -> R {
        self.shared.update_state(|state| read(&state.machine))
    }

    /// Reads the machine without catching up with the clock, so that no listener runs.
    pub(crate) fn read_machine<R>(&self, read: impl FnOnce(&StateMachine) -> R) -> R {
        self.shared.read_state(|state| read(&state.machine))
    }
}

impl Default for Circuit {
    fn default() -> Self {
        static DEFAULT_SETTINGS: LazyLock<Arc<Settings>> = LazyLock::new(Arc::default);
        Self::new(DEFAULT_SETTINGS.clone())
    }
}

/// Shows the state as of the last call or read, and changes nothing.
impl fmt::Debug for Circuit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Circuit")
            .field("name", &self.name())
            .field("key", &self.get_key_label())
            .field("state", &self.read_machine(StateMachine::get_state))
            .finish_non_exhaustive()
    }
}
