//! Decides which members of a group have series of their own.
//!
//! Two limits apply. At most [`MAX_LABEL_COUNT`] members hold a label at a time. Labels are also
//! granted at a limited rate, because a recorder keeps the series of a released label, and a remote
//! party may choose the keys.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crate::telemetry::token_bucket::{RateLimit, TokenBucket};
use crate::time::Timestamp;

const MAX_LABEL_COUNT: usize = 100;
/// This many labels are granted to members as they are created. Later ones must be established.
const INITIAL_GRANT_COUNT: u32 = 200;
const ESTABLISHED_GRANT_LIMIT: RateLimit = RateLimit {
    burst_size: 500,
    refill_interval: Duration::from_mins(1),
};
/// A closed member may lose its label after this long without a call.
const LABEL_IDLE_TIMEOUT: Duration = Duration::from_mins(5);
/// The minimum time from a request that was denied to the next scan of the holders.
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

/// The part of a member that the table reads and writes.
#[derive(Default)]
pub(super) struct LabelClaim {
    has_label: AtomicBool,
    /// Includes half-open.
    is_open: AtomicBool,
    call_count: AtomicU64,
}

impl LabelClaim {
    pub(super) fn has_label(&self) -> bool {
        self.has_label.load(Relaxed)
    }

    /// A lost update is harmless, since only whether the count changes matters.
    pub(super) fn record_calls(&self, count: u64) {
        let call_count = self.call_count.load(Relaxed) + count;
        self.call_count.store(call_count, Relaxed);
    }

    pub(super) fn set_open(&self, is_open: bool) {
        self.is_open.store(is_open, Relaxed);
    }

    /// `false` for a key that was used only once, such as an unknown path.
    pub(super) fn is_established(&self) -> bool {
        self.call_count.load(Relaxed) > 1 || self.is_open.load(Relaxed)
    }
}

struct Holder {
    claim: Arc<LabelClaim>,
    observed_call_count: u64,
    /// When a scan last found that the call count had changed.
    last_active_at: Timestamp,
}

impl Holder {
    fn check_replaceable(&mut self, now: Timestamp) -> bool {
        let call_count = self.claim.call_count.load(Relaxed);
        if call_count != self.observed_call_count {
            (self.observed_call_count, self.last_active_at) = (call_count, now);
        }
        let is_idle = now - self.last_active_at >= LABEL_IDLE_TIMEOUT;
        !self.claim.is_established() || (is_idle && !self.claim.is_open.load(Relaxed))
    }
}

#[derive(Default)]
pub(super) struct LabelTable {
    /// Oldest first.
    holders: Vec<Holder>,
    initial_grant_count: u32,
    established_grants: TokenBucket,
    next_scan_at: Option<Timestamp>,
}

impl LabelTable {
    /// Grants `claim` a label if one is free or its holder is replaceable, within the rate limits.
    pub(super) fn request_label(&mut self, claim: &Arc<LabelClaim>, now: Timestamp) {
        let is_established = claim.is_established();
        if !is_established && self.initial_grant_count == INITIAL_GRANT_COUNT {
            return;
        }
        let is_full = self.holders.len() == MAX_LABEL_COUNT;
        let replaced_index = is_full.then(|| self.find_replaceable(now)).flatten();
        if is_full && replaced_index.is_none() {
            return;
        }
        if !is_established {
            self.initial_grant_count += 1;
        } else if !self
            .established_grants
            .try_take(ESTABLISHED_GRANT_LIMIT, now)
        {
            self.next_scan_at = Some(now + SCAN_INTERVAL);
            return;
        }
        if let Some(index) = replaced_index {
            self.remove_holder(index);
        }
        claim.has_label.store(true, Relaxed);
        self.holders.push(Holder {
            claim: claim.clone(),
            observed_call_count: claim.call_count.load(Relaxed),
            last_active_at: now,
        });
    }

    pub(super) fn release_label(&mut self, claim: &Arc<LabelClaim>) {
        let is_holder = |holder: &Holder| Arc::ptr_eq(&holder.claim, claim);
        if let Some(index) = self.holders.iter().position(is_holder) {
            self.remove_holder(index);
        }
    }

    fn remove_holder(&mut self, index: usize) {
        let holder = self.holders.remove(index);
        holder.claim.has_label.store(false, Relaxed);
    }

    fn find_replaceable(&mut self, now: Timestamp) -> Option<usize> {
        if self.next_scan_at.is_some_and(|time| now < time) {
            return None;
        }
        let mut holders = self.holders.iter_mut();
        let index = holders.position(|holder| holder.check_replaceable(now));
        self.next_scan_at = index.is_none().then(|| now + SCAN_INTERVAL);
        index
    }
}
