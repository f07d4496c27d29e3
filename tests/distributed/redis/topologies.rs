//! Failover in a cluster and under a sentinel.

use tower_breaker::distributed::RedisStore;
use tower_breaker::{Reason, State};

use super::server::{Server, find_free_port, is_server_installed};
use super::{assert_override_is_shared, wait_until};
use crate::fleet::Replica;
use crate::store_contract::assert_store_contract;

const FAST_REPLICATION: &str = "repl-diskless-sync-delay 0";

async fn wait_until_reply_contains(server: &Server, arguments: &[&str], expected: &str) {
    wait_until(&format!("{arguments:?} shows {expected}"), async || {
        format!("{:?}", server.run_command::<redis::Value>(arguments)).contains(expected)
    })
    .await;
}

#[tokio::test]
async fn sharing_and_overrides_survive_a_sentinel_failover() {
    if !is_server_installed() {
        return;
    }
    let primary = Server::start_with_config(FAST_REPLICATION);
    let standby = Server::start_with_config(&format!("replicaof 127.0.0.1 {}", primary.port));
    wait_until_reply_contains(&standby, &["INFO"], "master_link_status:up").await;
    let sentinel = Server::start_with_config(&format!(
        "sentinel monitor primary 127.0.0.1 {} 1\n\
         sentinel down-after-milliseconds primary 2000\nsentinel failover-timeout primary 5000",
        primary.port
    ));
    let replica = Replica::new(RedisStore::new_sentinel([sentinel.get_url()], "primary").unwrap());
    assert_override_is_shared(&replica).await;
    wait_until_reply_contains(&standby, &["KEYS", "*"], "overrides").await;
    let list_standbys = ["SENTINEL", "REPLICAS", "primary"];
    wait_until_reply_contains(&sentinel, &list_standbys, "\"ok\"").await;

    drop(primary);
    for expected in [false, true] {
        let is_expected = async || replica.coordinator.is_store_available() == expected;
        wait_until("the failover is observed", is_expected).await;
        assert_eq!(replica.get_status(), (State::Open, Reason::Forced));
    }
    assert_override_is_shared(&replica).await;
}

#[tokio::test]
async fn sharing_survives_a_cluster_failover() {
    if !is_server_installed() {
        return;
    }
    let [(primary, _), (standby, standby_bus), (other, other_bus)] = [(); 3].map(|()| {
        let bus_port = find_free_port().to_string();
        let config = format!("cluster-enabled yes\ncluster-port {bus_port}\n{FAST_REPLICATION}");
        (Server::start_with_config(&config), bus_port)
    });
    // The first node owns every slot but one, which is not the slot of the key prefix.
    primary.run_command::<()>(&["CLUSTER", "ADDSLOTSRANGE", "1", "16383"]);
    other.run_command::<()>(&["CLUSTER", "ADDSLOTS", "0"]);
    for (node, peer, bus_port) in [
        (&primary, &standby, &standby_bus),
        (&primary, &other, &other_bus),
        (&standby, &other, &other_bus),
    ] {
        let port = peer.port.to_string();
        node.run_command::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, bus_port]);
    }
    for node in [&primary, &standby, &other] {
        wait_until_reply_contains(node, &["CLUSTER", "INFO"], "cluster_state:ok").await;
    }
    let primary_id: String = primary.run_command(&["CLUSTER", "MYID"]);
    standby.run_command::<()>(&["CLUSTER", "REPLICATE", &primary_id]);

    let build_store = || RedisStore::new_cluster([other.get_url()]).unwrap();
    assert_store_contract(&build_store()).await;
    let replica = Replica::new(build_store());
    assert_override_is_shared(&replica).await;
    wait_until_reply_contains(&standby, &["KEYS", "*"], "overrides").await;

    drop(primary);
    standby.run_command::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    assert_override_is_shared(&replica).await;
}
