//! The retry budget, whose deposits bypass its lock.

#[allow(
    dead_code,
    clippy::duplicate_mod,
    reason = "the type is private to `retry`, so its file is mounted here too"
)]
#[path = "../../src/retry/budget.rs"]
mod budget;

use std::sync::Arc;

use tower::retry::budget::Budget;

use self::budget::RatioBudget;
use super::{check_model, spawn_thread};

#[test]
fn concurrent_deposits_and_withdrawals_neither_lose_nor_duplicate_tokens() {
    check_model(|| {
        let budget = Arc::new(RatioBudget::new(1.0, 0));
        let deposit_and_withdraw = |budget: &Arc<RatioBudget>| {
            budget.deposit();
            budget.withdraw()
        };

        let other = spawn_thread(&budget, deposit_and_withdraw);
        assert!(deposit_and_withdraw(&budget));
        assert!(other.join().unwrap());
        assert!(!budget.withdraw());
    });
}
