//! `RedisStore` against servers that these tests start on loopback.
//!
//! `TOWER_BREAKER_REDIS_SERVER` names the server's binary, by default `redis-server`. Without one the
//! tests are skipped, unless `TOWER_BREAKER_REQUIRE_REDIS` is set.

mod processes;
mod server;
mod settings;
mod standalone;
mod tls;
mod topologies;

use tokio::time::{Instant, sleep};
use tower_breaker::Reason;

use crate::fleet::{NAME, Replica};
use crate::support::{millis, secs};

/// The timeout is long so that a loaded machine does not fail a test.
async fn wait_until(description: &str, mut is_satisfied: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + secs(60);
    while !is_satisfied().await {
        assert!(Instant::now() < deadline, "timed out until {description}");
        sleep(millis(50)).await;
    }
}

/// Changes the override through `replica`'s store, and waits until an exchange applies it.
async fn assert_override_is_shared(replica: &Replica) {
    let was_forced = replica.get_status().1 == Reason::Forced;
    let coordinator = &replica.coordinator;
    wait_until("the override is applied", async || {
        let result = match was_forced {
            true => coordinator.release_override(NAME).await,
            false => coordinator.force_open(NAME).await,
        };
        result.is_ok()
            && coordinator.is_store_available()
            && (replica.get_status().1 == Reason::Forced) != was_forced
    })
    .await;
}
