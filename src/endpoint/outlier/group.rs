//! The endpoints that are compared with one another, and their ejection limit.

use std::collections::BTreeMap;
use std::fmt;
use std::mem;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use super::history::History;
use super::streak::FailureStreak;
use crate::circuit::WeakCircuit;
use crate::sync::ignore_poison;
use crate::time::Timestamp;

/// Bounds the cost of a comparison in a pool of any size.
const MAX_PEER_COUNT: usize = 12;
/// How long an outlier that found the limit reached keeps priority over less severe ones.
const CLAIM_DURATION: Duration = Duration::from_secs(10);
/// The minimum time between two readmissions that free a slot for another outlier.
const EXCHANGE_INTERVAL: Duration = Duration::from_secs(1);

/// Orders outliers from the least to the most harmful. Any failure ratio outranks any latency.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Severity {
    Latency(Duration),
    FailureRatio(f64),
}

pub(super) struct Member {
    id: u64,
    circuit: WeakCircuit,
    history: Mutex<History>,
}

/// Locks are taken in the order circuit, `registry`, [`Member::history`].
#[derive(Default)]
pub(in crate::endpoint) struct PeerGroup {
    registry: RwLock<MemberRegistry>,
    pub(super) failure_streak: FailureStreak,
}

#[derive(Default)]
pub(super) struct MemberRegistry {
    created_count: u64,
    member_count: usize,
    /// The members whose circuits are closed. Every other member counts against the limit.
    closed: BTreeMap<u64, Arc<Member>>,
    /// The members that are open as outliers, and so can be readmitted early.
    ejected: BTreeMap<u64, (Severity, WeakCircuit)>,
    /// The setting at the latest ejection.
    max_ejection_ratio: f64,
    claim: Option<Claim>,
    last_exchange_at: Option<Timestamp>,
}

/// The most severe outlier that is waiting for a slot.
struct Claim {
    member_id: u64,
    severity: Severity,
    expires_at: Timestamp,
}

impl Member {
    pub(super) fn lock_history(&self) -> MutexGuard<'_, History> {
        ignore_poison(self.history.lock())
    }
}

impl PeerGroup {
    pub(super) fn read_registry(&self) -> RwLockReadGuard<'_, MemberRegistry> {
        ignore_poison(self.registry.read())
    }

    pub(super) fn write_registry(&self) -> RwLockWriteGuard<'_, MemberRegistry> {
        ignore_poison(self.registry.write())
    }
}

impl fmt::Debug for PeerGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerGroup").finish_non_exhaustive()
    }
}

impl MemberRegistry {
    pub(super) fn add_member(&mut self, circuit: WeakCircuit, is_closed: bool) -> Arc<Member> {
        self.created_count += 1;
        self.member_count += 1;
        let member = Arc::new(Member {
            // Fibonacci hashing: endpoints that are discovered together, as those of one zone are,
            // must not be each other's only peers.
            id: self.created_count.wrapping_mul(0x9E37_79B9_7F4A_7C15),
            circuit,
            history: Mutex::default(),
        });
        if is_closed {
            self.mark_closed(&member);
        }
        member
    }

    pub(super) fn remove_member(&mut self, member: &Member) {
        self.member_count -= 1;
        self.closed.remove(&member.id);
        self.ejected.remove(&member.id);
    }

    pub(super) fn mark_closed(&mut self, member: &Arc<Member>) {
        self.ejected.remove(&member.id);
        self.closed.insert(member.id, member.clone());
    }

    pub(super) fn mark_open(&mut self, member: &Member) {
        self.closed.remove(&member.id);
    }

    pub(super) fn mark_half_open(&mut self, member: &Member) {
        self.closed.remove(&member.id);
        self.ejected.remove(&member.id);
    }

    pub(super) fn has_single_member(&self) -> bool {
        self.member_count == 1
    }

    /// Copies the histories of the closed members that follow `member` on the ring of ids.
    pub(super) fn copy_peer_histories(&self, member: &Member) -> Vec<History> {
        let successors = self.closed.range((Excluded(member.id), Unbounded));
        successors
            .chain(self.closed.range(..member.id))
            .take(MAX_PEER_COUNT)
            .map(|(_, peer)| *peer.lock_history())
            .collect()
    }

    /// Marks `member` as ejected and returns `true`, if the limit has a slot for it.
    pub(super) fn try_eject(
        &mut self,
        member: &Member,
        severity: Severity,
        max_ejection_ratio: f64,
        now: Timestamp,
    ) -> bool {
        self.max_ejection_ratio = max_ejection_ratio;
        let reserved_count = usize::from(self.has_prior_claim(member, severity, now));
        let added_count = usize::from(self.closed.contains_key(&member.id));
        if self.exceeds_limit(added_count + reserved_count) {
            return false;
        }
        self.claim.take_if(|claim| claim.member_id == member.id);
        self.closed.remove(&member.id);
        self.ejected
            .insert(member.id, (severity, member.circuit.clone()));
        true
    }

    /// Reserves the next free slot for `member`, and returns a less severe outlier to readmit.
    pub(super) fn claim_slot(
        &mut self,
        member: &Member,
        severity: Severity,
        now: Timestamp,
    ) -> Option<WeakCircuit> {
        if self.has_prior_claim(member, severity, now) {
            return None;
        }
        self.claim = Some(Claim {
            member_id: member.id,
            severity,
            expires_at: now + CLAIM_DURATION,
        });
        if (self.last_exchange_at).is_some_and(|time| now - time < EXCHANGE_INTERVAL) {
            return None;
        }
        self.last_exchange_at = Some(now);
        let (least_severe_id, _) = self
            .ejected
            .iter()
            .map(|(&id, &(severity, _))| (id, severity))
            .reduce(|least_severe, next| {
                if next.1 < least_severe.1 {
                    next
                } else {
                    least_severe
                }
            })
            .filter(|&(_, least_severity)| least_severity < severity)?;
        self.ejected
            .remove(&least_severe_id)
            .map(|(_, circuit)| circuit)
    }

    /// Returns every outlier for readmission, if dead or removed endpoints have put the pool above
    /// its limit. Those that still fit under the limit are ejected again.
    pub(super) fn take_excess_outliers(&mut self) -> Vec<WeakCircuit> {
        if !self.exceeds_limit(0) {
            return Vec::new();
        }
        let ejected = mem::take(&mut self.ejected);
        ejected.into_values().map(|(_, circuit)| circuit).collect()
    }

    fn exceeds_limit(&self, added_count: usize) -> bool {
        let unavailable_count = self.member_count - self.closed.len() + added_count;
        // A quotient of equal fractions is exact, where `ratio * member_count` may round down.
        unavailable_count as f64 / self.member_count as f64 > self.max_ejection_ratio
    }

    fn has_prior_claim(&self, member: &Member, severity: Severity, now: Timestamp) -> bool {
        self.claim.as_ref().is_some_and(|claim| {
            claim.member_id != member.id && claim.severity > severity && now < claim.expires_at
        })
    }
}
