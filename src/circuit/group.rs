//! The registry of the circuits that a keyed or per-endpoint layer creates from its own.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use crate::sync::{Mutex, MutexGuard, ignore_poison};

pub(super) type MemberHook<T> = Arc<dyn Fn(&Arc<T>) + Send + Sync>;

pub(super) struct Group<T> {
    registry: Mutex<Registry<T>>,
    /// Held while a command reaches every member, so that all see commands in one order.
    pub(super) command_lock: Mutex<()>,
    /// Whether a layer creates its circuits from this one. A hook may be set before that.
    pub(super) has_layer: AtomicBool,
}

pub(super) struct Registry<T> {
    pub(super) members: BTreeMap<u64, Weak<T>>,
    pub(super) next_member_id: u64,
    pub(super) hooks: Vec<MemberHook<T>>,
}

impl<T> Group<T> {
    pub(super) fn new() -> Self {
        Self {
            registry: Mutex::new(Registry {
                members: BTreeMap::new(),
                next_member_id: 0,
                hooks: Vec::new(),
            }),
            command_lock: Mutex::new(()),
            has_layer: AtomicBool::new(false),
        }
    }

    pub(super) fn lock_registry(&self) -> MutexGuard<'_, Registry<T>> {
        ignore_poison(self.registry.lock())
    }

    /// The members that are alive, oldest first.
    pub(super) fn list_members(&self) -> Vec<Arc<T>> {
        self.lock_registry()
            .members
            .values()
            .filter_map(Weak::upgrade)
            .collect()
    }
}
