//! The wakers of the callers that a circuit has left pending.

use std::collections::BTreeMap;
use std::mem;
use std::task::Waker;

use crate::machine::{WaiterId, WakeScope};

/// What a pending caller waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WaitTarget {
    Capacity,
    /// The inner service may never become ready, and then only the circuit can free the caller.
    InnerService,
}

#[derive(Default)]
pub(super) struct Wakers {
    wakers: BTreeMap<(WaitTarget, WaiterId), Waker>,
    last_waiter_id: u64,
}

/// Dropping a waker can drop a task and its calls, so these methods return the wakers that they
/// remove, to be dropped once the lock is released.
impl Wakers {
    pub(super) fn allocate_waiter_id(&mut self) -> WaiterId {
        self.last_waiter_id += 1;
        WaiterId(self.last_waiter_id)
    }

    pub(super) fn insert_waker(
        &mut self,
        target: WaitTarget,
        waiter_id: WaiterId,
        waker: Waker,
    ) -> Option<Waker> {
        let replaced = self.remove_waker(waiter_id);
        self.wakers.insert((target, waiter_id), waker);
        replaced
    }

    pub(super) fn remove_waker(&mut self, waiter_id: WaiterId) -> Option<Waker> {
        let targets = [WaitTarget::InnerService, WaitTarget::Capacity];
        targets
            .into_iter()
            .find_map(|target| self.wakers.remove(&(target, waiter_id)))
    }

    /// The caller that has waited longest for capacity.
    pub(super) fn get_first_waiter(&self) -> Option<WaiterId> {
        let (&(target, waiter_id), _) = self.wakers.first_key_value()?;
        (target == WaitTarget::Capacity).then_some(waiter_id)
    }

    pub(super) fn take_wakers(&mut self, scope: WakeScope) -> Vec<Waker> {
        match (scope, self.get_first_waiter()) {
            (WakeScope::Everyone, _) => mem::take(&mut self.wakers).into_values().collect(),
            (WakeScope::FirstWaiter, Some(waiter_id)) => {
                self.remove_waker(waiter_id).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }
}
