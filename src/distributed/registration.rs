//! One registered circuit and its members: their part of each exchange.

use std::collections::hash_map::Entry;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use tower::BoxError;

use super::commands::{StateCache, get_member_key, hold_open};
use super::format::Key;
use super::member::{Decision, Member};
use super::protocol::{self, FleetState, Protocol, Request, Response};
use super::schedule::FleetSize;
use super::store::{Reply, Transaction};
use crate::circuit::WeakCircuit;
use crate::error::CircuitId;
use crate::machine::Command;
use crate::time::Timestamp;
use crate::{Circuit, State};

/// After the store starts or returns, its replica count is too low until every replica has made an
/// exchange. A minority that declared an outage meanwhile would appear to be a majority.
const MEMBERSHIP_WARM_UP: Duration = Duration::from_secs(3);
/// How long overrides outlast the store, so that a failover does not release them.
const OVERRIDE_GRACE_PERIOD: Duration = Duration::from_mins(1);
/// Requests that all replicas of one name may send in one exchange each.
const FLEET_REQUEST_LIMIT: u32 = 5_000;
const MIN_REQUEST_LIMIT: u32 = 4;
const MAX_REQUEST_LIMIT: u32 = 256;

pub(super) struct Registration {
    name: Arc<str>,
    root: WeakCircuit,
    cache: StateCache,
    members: HashMap<CircuitId, TrackedCircuit>,
    fleet: FleetSize,
    /// The requests of the exchange in progress.
    requests: Vec<(CircuitId, Request)>,
    /// Since when the store has held this replica's heartbeat with no failed exchange.
    joined_at: Option<Timestamp>,
    state_read_at: Timestamp,
}

struct TrackedCircuit {
    circuit: WeakCircuit,
    key: Key,
    member: Member,
    /// Set during a scan, after which circuits that have left the group are removed.
    is_listed: bool,
}

impl Registration {
    pub(super) fn new(name: Arc<str>, root: &Circuit) -> Self {
        let cache = StateCache::default();
        cache.install_member_hook(root);
        Self {
            name,
            root: root.downgrade(),
            cache,
            members: HashMap::new(),
            fleet: FleetSize::new(1, None),
            requests: Vec::new(),
            joined_at: None,
            state_read_at: Timestamp::now(),
        }
    }

    pub(super) fn is_alive(&self) -> bool {
        self.root.upgrade().is_some()
    }

    /// Reads every circuit. Returns a heartbeat, the requests and a state query, in that order.
    pub(super) fn build_transactions(
        &mut self,
        replica_id: &str,
        configured_quorum: Option<u32>,
    ) -> Vec<Transaction> {
        let now = Timestamp::now();
        self.fleet = FleetSize::new(self.fleet.replica_count, configured_quorum);
        self.observe_circuits(now);

        let can_declare_outage = (self.joined_at).is_some_and(|at| now - at >= MEMBERSHIP_WARM_UP);
        let mut requests = Vec::new();
        for (&id, TrackedCircuit { member, .. }) in &mut self.members {
            let request = member.plan_request(self.fleet, can_declare_outage, now);
            requests.extend(request.map(|(priority, request)| (priority, (id, request))));
        }
        // A random order within each priority starves no key.
        fastrand::shuffle(&mut requests);
        requests.sort_by_key(|&(priority, _)| priority);
        let request_limit = (FLEET_REQUEST_LIMIT / self.fleet.replica_count)
            .clamp(MIN_REQUEST_LIMIT, MAX_REQUEST_LIMIT);
        requests.truncate(request_limit as usize);
        self.requests = requests.into_iter().map(|(_, request)| request).collect();

        let protocol = Protocol {
            circuit_name: &self.name,
        };
        let mut transactions = vec![protocol.build_heartbeat(replica_id)];
        transactions.extend(self.requests.iter().map(|(id, request)| {
            protocol.build_request(&self.members[id].key, *request, replica_id)
        }));
        transactions.push(protocol.build_state_query());
        transactions
    }

    fn observe_circuits(&mut self, now: Timestamp) {
        let Some(root) = self.root.upgrade() else {
            return;
        };
        let mut circuits = root.list_members();
        let is_group = !circuits.is_empty();
        if !is_group {
            circuits.push(root);
        }
        for circuit in circuits {
            let tracked = match self.members.entry(circuit.get_id()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let key = match is_group {
                        true => get_member_key(&circuit),
                        false => Some(Key::Root),
                    };
                    let Some(key) = key else { continue };
                    entry.insert(TrackedCircuit {
                        circuit: circuit.downgrade(),
                        key,
                        member: Member::default(),
                        is_listed: true,
                    })
                }
            };
            tracked.is_listed = true;
            observe_circuit(&mut tracked.member, &circuit, now);
        }
        self.members
            .retain(|_, tracked| mem::take(&mut tracked.is_listed));
    }

    /// Applies the replies to the transactions of `build_transactions`. Returns the number of records
    /// that were ignored.
    pub(super) fn apply_replies(&mut self, replies: &[Vec<Reply>]) -> Result<usize, BoxError> {
        let [heartbeat_replies, request_replies @ .., state_replies] = replies else {
            return Err(protocol::MALFORMED_REPLY.into());
        };
        let state = protocol::parse_fleet_state(state_replies)?;
        let now = Timestamp::now();
        if !protocol::is_heartbeat_renewed(heartbeat_replies) || self.joined_at.is_none() {
            self.joined_at = Some(now);
        }
        self.state_read_at = now;
        self.fleet.replica_count = state.replica_count.max(1);

        let mut responses = HashMap::new();
        for (&(id, request), replies) in self.requests.iter().zip(request_replies) {
            if let Some(tracked) = self.members.get_mut(&id) {
                tracked.member.record_request(request, now);
            }
            responses.extend(protocol::parse_response(request, replies).map(|value| (id, value)));
        }
        let ignored_record_count = state.ignored_record_count;
        self.apply_state(state, &responses);
        Ok(ignored_record_count)
    }

    /// Returns every circuit to its own rule.
    pub(super) fn apply_store_failure(&mut self) {
        self.joined_at = None;
        let mut state = FleetState::default();
        if self.state_read_at.elapsed() < OVERRIDE_GRACE_PERIOD {
            state.overrides = self.cache.read_state().overrides.clone();
        }
        self.apply_state(state, &HashMap::new());
    }

    fn apply_state(&mut self, state: FleetState, responses: &HashMap<CircuitId, Response>) {
        let Some(root) = self.root.upgrade() else {
            return;
        };
        let now = Timestamp::now();
        let outages = state.outages.clone();
        self.cache.replace_state(&root, state);
        for (id, tracked) in &mut self.members {
            let member = &mut tracked.member;
            if !member.record_outage(outages.contains(&tracked.key), now) {
                continue;
            }
            let Some(circuit) = tracked.circuit.upgrade() else {
                continue;
            };
            // A call may have succeeded during the round trip.
            let state = observe_circuit(member, &circuit, now);
            match member.decide_state(responses.get(id).copied(), self.fleet, now) {
                Some(Decision::HoldOpen) => {
                    hold_open(&circuit);
                    if state != State::Open {
                        member.record_remote_opening();
                    }
                }
                Some(Decision::EndWait) => circuit.apply_command(Command::EndWait),
                None => {}
            }
        }
    }

    /// The shortest probe interval among the circuits in an outage.
    pub(super) fn compute_probe_interval(&self) -> Option<Duration> {
        let now = Timestamp::now();
        let members = self.members.values().map(|tracked| &tracked.member);
        members
            .filter_map(|member| member.compute_probe_interval(self.fleet, now))
            .min()
    }

    pub(super) fn get_replica_count(&self) -> u32 {
        self.fleet.replica_count
    }
}

impl Drop for Registration {
    /// No operator could release a circuit that stayed forced after its coordinator had stopped.
    fn drop(&mut self) {
        self.apply_state(FleetState::default(), &HashMap::new());
    }
}

fn observe_circuit(member: &mut Member, circuit: &Circuit, now: Timestamp) -> State {
    let snapshot = circuit.snapshot();
    let has_waiters = snapshot.state != State::Closed && circuit.has_waiters();
    member.record_snapshot(&snapshot, has_waiters, now);
    snapshot.state
}
