//! Limits retries to a ratio of the recent first attempts that succeeded, less those that failed.
//! Retries therefore cease when half of the requests fail, as they do under overload.
//!
//! Tower's `TpsBudget` locks and reads the clock on each deposit. It also grants retries per second
//! regardless of traffic, which multiplies the load of a fleet of low-rate clients.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tower::retry::budget::Budget;

use crate::sync::{AtomicU64, Mutex, MutexGuard, ignore_poison};
use crate::time::Timestamp;

/// The time constant with which a balance outside `0..=reserve` decays.
const DECAY_TIME: Duration = Duration::from_secs(10);
/// At most this many deposits are applied together, and so decay as if they were equally old.
const DEPOSIT_BATCH_SIZE: u64 = 64;
/// The share of the balance above the reserve that a failed retry removes.
const FAILED_RETRY_SHARE: f64 = 0.05;

#[derive(Debug)]
pub(super) struct RatioBudget {
    ratio: f64,
    reserve: f64,
    deposit_count: AtomicU64,
    deduction_count: AtomicU64,
    balance: Mutex<Balance>,
}

#[derive(Debug)]
struct Balance {
    tokens: f64,
    updated_at: Timestamp,
}

impl RatioBudget {
    pub(super) fn new(ratio: f64, reserve: u32) -> Self {
        Self {
            ratio,
            reserve: reserve.into(),
            deposit_count: AtomicU64::new(0),
            deduction_count: AtomicU64::new(0),
            balance: Mutex::new(Balance {
                tokens: reserve.into(),
                updated_at: Timestamp::now(),
            }),
        }
    }

    /// Cancels the deposit of a request that was refused.
    pub(super) fn cancel_deposit(&self) {
        self.deduction_count.fetch_add(1, Relaxed);
    }

    /// Cancels the deposit of a request whose first attempt failed, and that of one other.
    pub(super) fn charge_failure(&self) {
        self.deduction_count.fetch_add(2, Relaxed);
    }

    /// A failed retry suggests an overload, in which spending a large balance only lowers goodput.
    pub(super) fn charge_failed_retry(&self) {
        let mut balance = self.update_balance();
        balance.tokens -= (balance.tokens - self.reserve).max(0.0) * FAILED_RETRY_SHARE;
    }

    pub(super) fn refund_token(&self) {
        self.update_balance().tokens += 1.0;
    }

    #[cold]
    fn update_balance(&self) -> MutexGuard<'_, Balance> {
        let mut balance = ignore_poison(self.balance.lock());
        let now = Timestamp::now();
        let elapsed = now - balance.updated_at;
        let net_deposits = self.deposit_count.swap(0, Relaxed) as f64
            - self.deduction_count.swap(0, Relaxed) as f64;
        let tokens = balance.tokens + net_deposits * self.ratio;
        let retained = tokens.clamp(0.0, self.reserve);
        // Hyperbolic decay converges to `DECAY_TIME` of deposits for any `elapsed`.
        let excess = (tokens - retained) / (1.0 + elapsed.div_duration_f64(DECAY_TIME));
        *balance = Balance {
            tokens: retained + excess,
            updated_at: now,
        };
        balance
    }
}

impl Budget for RatioBudget {
    /// Called when a request starts, so that a batch whose failures return first has a balance.
    #[inline]
    fn deposit(&self) {
        if self.deposit_count.fetch_add(1, Relaxed) >= DEPOSIT_BATCH_SIZE {
            drop(self.update_balance());
        }
    }

    fn withdraw(&self) -> bool {
        let mut balance = self.update_balance();
        let has_token = balance.tokens >= 1.0;
        if has_token {
            balance.tokens -= 1.0;
        }
        has_token
    }
}
