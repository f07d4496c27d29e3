//! One server: the data in it, authentication, and its failures.

use std::process::Command;

use tower_breaker::distributed::RedisStore;
use tower_breaker::{Reason, State};

use super::server::{Server, find_free_port, is_server_installed};
use super::{assert_override_is_shared, wait_until};
use crate::fleet::{NAME, Replica};
use crate::format::{assert_fixture_is_read, read_fixture};
use crate::logs::find_log_lines;
use crate::store_contract::assert_store_contract;
use crate::support::fail_until_open;

fn build_store(server: &Server) -> RedisStore {
    RedisStore::new(server.get_url()).unwrap()
}

async fn wait_until_availability(replica: &Replica, expected: bool) {
    let is_expected = async || replica.coordinator.is_store_available() == expected;
    wait_until(&format!("availability is {expected}"), is_expected).await;
}

#[tokio::test]
async fn redis_store_satisfies_the_contract_and_reads_version_1() {
    if !is_server_installed() {
        return;
    }
    let server = Server::start_with_config("");
    assert_store_contract(&build_store(&server)).await;
    let resp3_store = RedisStore::new(server.get_url() + "/1?protocol=resp3").unwrap();
    assert_store_contract(&resp3_store).await;

    let (seconds, _): (u64, u64) = server.run_command(&["TIME"]);
    let expiry = ((seconds + 30) * 1000).to_string();
    for (set_name, member) in read_fixture() {
        let is_override = set_name.ends_with(":overrides");
        let score = if is_override { "+inf" } else { &expiry };
        let key = format!("{{tower-breaker}}:{set_name}");
        server.run_command::<()>(&["ZADD", &key, score, member]);
    }
    assert_fixture_is_read(build_store(&server)).await;
}

#[tokio::test]
async fn keys_have_the_prefix_and_expire_except_overrides() {
    if !is_server_installed() {
        return;
    }
    let server = Server::start_with_config("");
    let replica = Replica::new(build_store(&server).with_key_prefix("shop").unwrap());
    fail_until_open(&replica.circuit);
    assert_override_is_shared(&replica).await;

    let mut keys: Vec<String> = server.run_command(&["KEYS", "*"]);
    keys.sort();
    let expected = ["keys", "overrides", "replicas", "votes:*"];
    assert_eq!(
        keys,
        expected.map(|set| format!("{{shop}}:v1:{NAME}:{set}"))
    );
    for key in keys {
        let ttl_millis: i64 = server.run_command(&["PTTL", &key]);
        let expected = if key.ends_with("overrides") {
            -1..0
        } else {
            1..30_001
        };
        assert!(expected.contains(&ttl_millis), "{key}: {ttl_millis}");
    }

    let other_fleet = Replica::new(build_store(&server));
    wait_until_availability(&other_fleet, true).await;
    assert_eq!(other_fleet.get_status(), (State::Closed, Reason::New));
}

#[tokio::test]
async fn sharing_resumes_after_invalid_data() {
    if !is_server_installed() {
        return;
    }
    let server = Server::start_with_config("");
    let format_key = |set| format!("{{tower-breaker}}:v1:{NAME}:{set}");
    server.run_command::<()>(&["SET", &format_key("overrides"), "garbage"]);
    server.run_command::<()>(&["ZADD", &format_key("replicas"), "+inf", "a", "9e15", "b"]);
    let add_binary_member = "redis.call('ZADD', KEYS[1], '+inf', string.char(255, 0))";
    server.run_command::<()>(&["EVAL", add_binary_member, "1", &format_key("outages")]);
    server.run_command::<()>(&["SET", "unrelated", "kept"]);

    let replica = Replica::new(build_store(&server));
    wait_until_availability(&replica, true).await;
    assert_eq!(replica.get_status(), (State::Closed, Reason::New));
    assert_eq!(find_log_lines("were not sorted sets").len(), 1);
    assert_eq!(find_log_lines("record_count=1").len(), 1);
    assert_override_is_shared(&replica).await;
    let view = replica.coordinator.read_fleet_view(NAME).await.unwrap();
    assert_eq!(view.replica_count, 1);
    assert_eq!(server.run_command::<String>(&["GET", "unrelated"]), "kept");
}

#[tokio::test]
async fn password_authenticates_and_is_never_logged() {
    if !is_server_installed() {
        return;
    }
    let config = "requirepass hunter2/@\nuser app on >hunter3 ~{tower-breaker}:* +@all";
    let server = Server::start_with_config(config);
    let build_url = |credentials| format!("redis://{credentials}@127.0.0.1:{}", server.port);
    for store in [
        RedisStore::new(build_url(":hunter2%2F%40")).unwrap(),
        build_store(&server).with_password("hunter2/@"),
        (build_store(&server).with_username("app")).with_password("hunter3"),
    ] {
        wait_until_availability(&Replica::new(store), true).await;
    }

    let replica = Replica::new(RedisStore::new(build_url(":hunter4")).unwrap());
    let is_logged = async || !find_log_lines("WRONGPASS").is_empty();
    wait_until("the failure is logged", is_logged).await;
    let error = replica.coordinator.force_open(NAME).await.unwrap_err();
    assert!(!format!("{error:?} {:?}", replica.coordinator).contains("hunter"));
    assert_eq!(find_log_lines("hunter"), [""; 0]);
}

#[cfg(unix)]
#[tokio::test]
async fn sharing_resumes_after_the_server_is_down_frozen_and_restarted_empty() {
    if !is_server_installed() {
        return;
    }
    let port = find_free_port();
    let replica = Replica::new(RedisStore::new(format!("redis://127.0.0.1:{port}")).unwrap());
    let is_logged = async || !find_log_lines("exchange failed").is_empty();
    wait_until("the failure is logged", is_logged).await;
    fail_until_open(&replica.circuit);
    replica.circuit.reset();
    let server = Server::start_on_port(port, "");
    wait_until_availability(&replica, true).await;

    let send_signal = |signal| {
        let script = format!("kill -{signal} {}", server.get_process_id());
        let status = Command::new("sh").args(["-c", &script]).status().unwrap();
        assert!(status.success());
    };
    send_signal("STOP");
    wait_until_availability(&replica, false).await;
    fail_until_open(&replica.circuit);
    send_signal("CONT");
    assert_override_is_shared(&replica).await;

    drop(server);
    wait_until_availability(&replica, false).await;
    assert_eq!(replica.get_status(), (State::Open, Reason::Forced));
    let _server = Server::start_on_port(port, "");
    wait_until_availability(&replica, true).await;
    assert_eq!(replica.get_status(), (State::HalfOpen, Reason::Released));
    assert_override_is_shared(&replica).await;
}
