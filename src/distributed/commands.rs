//! Applies the fleet's state to circuits: to those that exist, and to members as they are created.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, RwLock, RwLockReadGuard};
use std::time::Duration;

use super::format::{Key, Override};
use super::protocol::FleetState;
use crate::keyed::Host;
use crate::machine::Command;
use crate::sync::ignore_poison;
use crate::telemetry::KeyKind;
use crate::{Circuit, Reason};

/// Each exchange renews the hold, so it outlasts the interval between two. It ends by itself if
/// the coordinator's task stalls.
const HOLD_DURATION: Duration = Duration::from_secs(3);

pub(super) fn hold_open(circuit: &Circuit) {
    circuit.apply_command(Command::Open {
        reason: Reason::Remote,
        duration: HOLD_DURATION,
    });
}

/// The key under which the fleet knows `member`, unless it is an endpoint with only an index.
pub(super) fn get_member_key(member: &Circuit) -> Option<Key> {
    let label = member.get_key_label().unwrap_or_default();
    (member.get_key_kind() != Some(KeyKind::Index)).then(|| Key::Member(label.into()))
}

/// The last state read from the store. The lock is never held during I/O.
#[derive(Clone, Default)]
pub(super) struct StateCache(Arc<RwLock<FleetState>>);

impl StateCache {
    pub(super) fn read_state(&self) -> RwLockReadGuard<'_, FleetState> {
        ignore_poison(self.0.read())
    }

    /// Makes each new member of `root` start in the cached state.
    pub(super) fn install_member_hook(&self, root: &Circuit) {
        let cache = self.clone();
        root.set_member_hook(Box::new(move |member| cache.initialize_member(member)));
    }

    /// Commands run listeners, so the lock is released before each.
    fn initialize_member(&self, member: &Circuit) {
        let state = self.read_state();
        let mut value = find_member_override(&state.overrides, member);
        let is_outage = !state.outages.is_empty()
            && get_member_key(member).is_some_and(|key| state.outages.contains(&key));
        drop(state);
        if value.is_none() {
            if is_outage {
                hold_open(member);
            }
            return;
        }
        // A concurrent `replace_state` may give its command before this one, which is then stale.
        loop {
            apply_override(member, value);
            let overrides = &self.read_state().overrides;
            let current_value = find_member_override(overrides, member)
                .or_else(|| overrides.get(&Key::Root).copied());
            if mem::replace(&mut value, current_value) == current_value {
                return;
            }
        }
    }

    /// Applies only the overrides that changed, so a later local command is not undone.
    pub(super) fn replace_state(&self, root: &Circuit, state: FleetState) {
        let overrides = state.overrides.clone();
        let mut guard = ignore_poison(self.0.write());
        let previous_overrides = mem::replace(&mut *guard, state).overrides;
        drop(guard);
        if overrides == previous_overrides {
            return;
        }
        let root_override = overrides.get(&Key::Root).copied();
        let has_root_changed = root_override != previous_overrides.get(&Key::Root).copied();
        if has_root_changed {
            apply_override(root, root_override);
        }
        for member in root.list_members() {
            // A command to `root` has replaced the member's own override.
            let applied_override =
                find_member_override(&previous_overrides, &member).filter(|_| !has_root_changed);
            let member_override = find_member_override(&overrides, &member);
            if member_override != applied_override {
                apply_override(&member, member_override.or(root_override));
            }
        }
    }
}

/// An operator may give the key's label or the key itself, which differ for `per_key`, and may omit
/// the default port of a host.
fn find_member_override(overrides: &BTreeMap<Key, Override>, member: &Circuit) -> Option<Override> {
    if overrides.is_empty() {
        return None;
    }
    let by_label = overrides.get(&get_member_key(member)?);
    let find_by_key = |key: Option<&str>| overrides.get(&Key::Member(key?.into()));
    by_label
        .or_else(|| find_by_key(member.key()))
        .or_else(|| find_by_key(strip_default_port(member)))
        .copied()
}

/// The key of a `per_host()` member without its port, if that is the scheme's default.
fn strip_default_port(member: &Circuit) -> Option<&str> {
    let key = (member.key()).filter(|_| member.get_key_kind() == Some(KeyKind::Host))?;
    let (without_port, _) = key.rsplit_once(':')?;
    (Host::of(&without_port.parse().ok()?)?.to_string() == key).then_some(without_port)
}

fn apply_override(circuit: &Circuit, value: Option<Override>) {
    match value {
        Some(Override::ForcedOpen) => circuit.force_open(),
        Some(Override::ForcedClosed) => circuit.force_closed(),
        None => circuit.release(),
    }
}
