//! A circuit as the parent of a group: its members follow its settings and commands, and report to
//! its listeners.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Circuit;
use super::group::Group;
use super::shared::Shared;
use crate::telemetry::{MemberKey, State};
use crate::time::Timestamp;

impl Circuit {
    /// For the circuit of a keyed or per-endpoint layer, how many members are open or half-open.
    pub fn count_open_members(&self) -> usize {
        let is_open = |member: &&Arc<Shared>| {
            member.read_state(|state| state.machine.get_state()) != State::Closed
        };
        list_members(&self.shared).iter().filter(is_open).count()
    }

    /// Declares that a layer will create its circuits from this one.
    pub(crate) fn into_group(self) -> Self {
        self.get_group().has_layer.store(true, Relaxed);
        self
    }

    /// Returns a handle for a service that will call through this very circuit.
    pub(crate) fn attach_service(&self) -> Self {
        // axum calls this for each request, and a store would evict the line from other cores' caches.
        if !self.shared.has_service.load(Relaxed) {
            self.shared.has_service.store(true, Relaxed);
        }
        self.clone()
    }

    /// Creates a member. `build_key` receives the member's id, which counts from 0.
    pub(crate) fn create_member(&self, build_key: impl FnOnce(u64) -> Option<MemberKey>) -> Self {
        let member = self.register_member(build_key);
        member.initialize_member();
        member
    }

    /// The part of [`create_member`](Self::create_member) that runs no hook and no listener.
    pub(crate) fn register_member(&self, build_key: impl FnOnce(u64) -> Option<MemberKey>) -> Self {
        let (parent, now) = (&*self.shared, Timestamp::now());
        // A command that runs meanwhile either finds the member listed, or has changed the parent.
        let mut registry = self.get_group().lock_registry();
        let machine = parent.read_state(|state| state.machine.create_member_machine(now));
        let member_id = registry.next_member_id;
        registry.next_member_id += 1;
        let observer = parent.observer.create_member_observer(build_key(member_id));
        let member = Shared::new(machine, observer, Some((parent.clone(), member_id)));
        registry.members.insert(member_id, Arc::downgrade(&member));
        Self::new_unsharded(member)
    }

    /// Starts this member's metrics and runs its group's hooks, which may run listeners.
    pub(crate) fn initialize_member(&self) {
        let Some(parent) = self.shared.get_parent() else {
            return;
        };
        if parent.observer.is_recording() {
            start_recording(&self.shared);
        }
        let hooks = parent
            .group
            .get()
            .map(|group| group.lock_registry().hooks.clone());
        hooks.iter().flatten().for_each(|hook| hook(&self.shared));
    }

    /// Reports a call that passed with no member, because the group has `max_keys` of them.
    pub(crate) fn record_untracked_call(&self, max_keys: usize) {
        self.shared.observer.record_untracked_call(max_keys);
    }

    /// Runs `hook` on each later member, before its first call. Concurrent first calls each run it.
    #[cfg_attr(not(feature = "distributed"), allow(dead_code))]
    pub(crate) fn set_member_hook(&self, hook: Box<dyn Fn(&Circuit) + Send + Sync>) {
        let run_hook = move |member: &Arc<Shared>| hook(&Self::new_unsharded(member.clone()));
        let mut registry = self.get_group().lock_registry();
        registry.hooks.push(Arc::new(run_hook));
    }

    /// Removes an evicted member from its group and its gauges, though handles to it may remain.
    pub(crate) fn detach_member(&self) {
        self.shared.leave_group();
        self.shared.observer.stop_recording();
        // Dropped after the lock is released, since it may end the waits of other members.
        let mut _peers = None;
        // Queued transitions must not reach listeners here, because the caller may hold a map's lock.
        self.shared
            .update_state_deferred(|state| _peers = state.machine.take_peer_comparison());
    }

    /// The members that are alive, oldest first.
    pub(crate) fn list_members(&self) -> Vec<Self> {
        list_members(&self.shared)
            .into_iter()
            .map(Self::new_unsharded)
            .collect()
    }

    /// Reports state, transitions and calls from now on to the [`metrics`] recorder. A later
    /// call publishes the current state again, and counts nothing twice.
    ///
    /// Series are labelled with the circuit's name and [key label](crate::Snapshot::key_label). Up to
    /// 100 members of a layer have series of their own, and the rest share `key="(other)"`.
    #[cfg(feature = "metrics")]
    pub fn export_metrics(&self) {
        visit_descendants(&self.shared, &mut start_recording);
    }

    fn get_group(&self) -> &Group<Shared> {
        self.shared.group.get_or_init(|| Box::new(Group::new()))
    }
}

/// Whether `shared` only controls its members, and so has no calls by which to recover.
pub(super) fn is_control_only(shared: &Shared) -> bool {
    let group = shared.group.get();
    group.is_some_and(|group| group.has_layer.load(Relaxed)) && !shared.has_service.load(Relaxed)
}

/// Applies `visit` to `shared` and then to its members.
pub(super) fn visit_descendants(shared: &Arc<Shared>, visit: &mut impl FnMut(&Arc<Shared>)) {
    visit(shared);
    for member in list_members(shared) {
        visit_descendants(&member, visit);
    }
}

fn list_members(shared: &Shared) -> Vec<Arc<Shared>> {
    shared
        .group
        .get()
        .map(|group| group.list_members())
        .unwrap_or_default()
}

fn start_recording(shared: &Arc<Shared>) {
    shared
        .observer
        .start_recording(shared.get_parent().map(|parent| &parent.observer));
    // A new recorder can have the address of one that was dropped.
    if let Some(counters) = shared.counters.get() {
        counters.clear_counter_caches();
    }
    // Any step publishes the state to the gauges.
    shared.update_state(|_| ());
}
