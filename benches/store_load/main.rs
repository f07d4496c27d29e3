//! The load that 200 coordinators put on a real server, and what sharing costs a replica.
//!
//! `cargo bench --bench store_load --features redis` starts `redis-server` on loopback, or the binary
//! that `TOWER_BREAKER_REDIS_SERVER` names, and runs for about a minute.

mod client_cost;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/distributed/redis/server.rs"]
mod server;

use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior};
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_breaker::distributed::{Coordinator, RedisStore};
use tower_breaker::{Circuit, CircuitBreakerLayer, classify};

use self::server::{Server, is_server_installed};

const REPLICA_COUNT: usize = 200;
const TICK: Duration = Duration::from_millis(10);
const SETTLING_TIME: Duration = Duration::from_secs(8);
const MEASURED_TIME: Duration = Duration::from_secs(8);

#[derive(Clone, Copy)]
struct Workload {
    label: &'static str,
    key_count: u32,
    calls_per_tick: u32,
    is_failing: bool,
}

const WORKLOADS: [Workload; 3] = [
    Workload {
        label: "healthy, 100 keys",
        key_count: 100,
        calls_per_tick: 100,
        is_failing: false,
    },
    Workload {
        label: "outage of 1 key",
        key_count: 1,
        calls_per_tick: 4,
        is_failing: true,
    },
    Workload {
        label: "outage of 100 keys",
        key_count: 100,
        calls_per_tick: 100,
        is_failing: true,
    },
];

/// The request is a key, and whether the call fails.
type Client = BoxCloneService<(u32, bool), (), BoxError>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") || !is_server_installed() {
        return Ok(());
    }
    println!(
        "| {REPLICA_COUNT} replicas | Round trips a second | Server CPU | CPU a round trip | Bytes a round trip | Data |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for workload in WORKLOADS {
        print_server_load(workload).await?;
    }
    let server = Server::start_with_config("");
    client_cost::print_call_cost(RedisStore::new(server.get_url())?).await?;
    tokio::task::spawn_blocking(client_cost::print_exchange_cost).await?
}

async fn print_server_load(workload: Workload) -> Result<(), BoxError> {
    let server = Server::start_with_config("");
    let mut coordinators = Vec::new();
    let mut clients = Vec::new();
    for _ in 0..REPLICA_COUNT {
        let layer = CircuitBreakerLayer::new(classify::Errors)
            .with_circuit(Circuit::builder().name("backend").build()?)
            .per_key(|request: &(u32, bool)| request.0);
        let coordinator = Coordinator::new(RedisStore::new(server.get_url())?);
        coordinator.register_circuit(layer.circuit())?;
        coordinators.push(coordinator);
        clients.push(Client::new(layer.layer(service_fn(
            async |(_, is_failing)| if is_failing { Err("down") } else { Ok(()) },
        ))));
    }

    send_calls(&clients, workload, SETTLING_TIME).await;
    let (before, started_at) = (read_counters(&server), Instant::now());
    send_calls(&clients, workload, MEASURED_TIME).await;
    let (after, elapsed_secs) = (read_counters(&server), started_at.elapsed().as_secs_f64());
    if !coordinators.iter().all(Coordinator::is_store_available) {
        return Err(format!("exchanges failed in the workload {:?}", workload.label).into());
    }

    let [round_trip_count, cpu_secs, byte_count] = [0, 1, 2].map(|i| after[i] - before[i]);
    let keys: Vec<String> = server.run_command(&["KEYS", "*"]);
    let measure_key = |key: &String| server.run_command::<Option<u64>>(&["MEMORY", "USAGE", key]);
    println!(
        "| {} | {:.0} | {:.1}% | {:.0} µs | {:.0} | {} kB |",
        workload.label,
        round_trip_count / elapsed_secs,
        100.0 * cpu_secs / elapsed_secs,
        1e6 * cpu_secs / round_trip_count,
        byte_count / round_trip_count,
        keys.iter().filter_map(measure_key).sum::<u64>() / 1000,
    );
    Ok(())
}

async fn send_calls(clients: &[Client], workload: Workload, duration: Duration) {
    let end = Instant::now() + duration;
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while ticks.tick().await < end {
        for _ in 0..workload.calls_per_tick {
            let client = clients[fastrand::usize(..clients.len())].clone();
            let key = fastrand::u32(..workload.key_count);
            _ = client.oneshot((key, workload.is_failing)).await;
        }
    }
}

/// Returns the server's totals of script calls, CPU seconds and network bytes.
fn read_counters(server: &Server) -> [f64; 3] {
    let info: String = server.run_command(&["INFO", "all"]);
    let read_field = |prefix: &str| -> f64 {
        let value = info.lines().find_map(|line| line.strip_prefix(prefix));
        let number = value.and_then(|value| value.split(',').next()?.parse().ok());
        number.unwrap_or_else(|| panic!("INFO has no number after {prefix:?}"))
    };
    [
        read_field("cmdstat_evalsha:calls="),
        read_field("used_cpu_sys:") + read_field("used_cpu_user:"),
        read_field("total_net_input_bytes:") + read_field("total_net_output_bytes:"),
    ]
}
