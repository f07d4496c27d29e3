//! Replicas as separate processes. Each is this test binary, which runs the test below as a replica.

use std::process::Stdio;
use std::{env, thread};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;
use tokio::time::timeout;
use tower_breaker::Outcome;
use tower_breaker::distributed::{Coordinator, RedisStore};

use super::server::{Server, is_server_installed};
use super::wait_until;
use crate::fleet::{NAME, Replica, run_traffic};
use crate::support::{millis, secs};

const STORE_URL_VARIABLE: &str = "TOWER_BREAKER_TEST_REPLICA_STORE";

/// Reads the outcome of its calls from stdin, writes its transitions to stderr, and ends with stdin.
async fn run_replica(store_url: String) {
    let replicas = [Replica::new(RedisStore::new(store_url).unwrap())];
    let circuit = &replicas[0].circuit;
    circuit.on_change(|change, _| eprintln!("{} {:?}", change.to, change.reason));
    let (sender, outcome) = watch::channel(None);
    thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            sender.send_replace(Some(match &*line {
                "Success" => Outcome::Success,
                _ => Outcome::Failure,
            }));
        }
    });
    while outcome.has_changed().is_ok() {
        run_traffic(&replicas, millis(20), millis(20), |_| *outcome.borrow()).await;
    }
}

struct ReplicaProcess {
    process: Child,
    transitions: Lines<BufReader<ChildStderr>>,
}

impl ReplicaProcess {
    fn new(server: &Server) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args(["replica_processes_share", "--nocapture"])
            .env(STORE_URL_VARIABLE, server.get_url())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let transitions = BufReader::new(process.stderr.take().unwrap()).lines();
        Self {
            process,
            transitions,
        }
    }

    async fn set_outcome(&mut self, outcome: Outcome) {
        let stdin = self.process.stdin.as_mut().unwrap();
        let line = format!("{outcome:?}\n");
        stdin.write_all(line.as_bytes()).await.unwrap();
    }

    async fn wait_for_transition(&mut self, expected: &str) {
        let read_until_expected =
            async { while self.transitions.next_line().await.unwrap().unwrap() != expected {} };
        timeout(secs(60), read_until_expected)
            .await
            .expect(expected);
    }
}

#[tokio::test]
async fn replica_processes_share_an_outage_its_recovery_and_an_override() {
    if let Ok(store_url) = env::var(STORE_URL_VARIABLE) {
        return run_replica(store_url).await;
    }
    if !is_server_installed() {
        return;
    }
    let server = Server::start_with_config("");
    let operator = Coordinator::new(RedisStore::new(server.get_url()).unwrap());
    let mut replicas = Vec::from([(); 4].map(|()| ReplicaProcess::new(&server)));
    for replica in &mut replicas[..3] {
        replica.set_outcome(Outcome::Failure).await;
    }
    replicas[3].wait_for_transition("open Remote").await;
    replicas.push(ReplicaProcess::new(&server));
    replicas[4].wait_for_transition("open Remote").await;
    wait_until("the view shows five replicas in an outage", async || {
        let view = operator.read_fleet_view(NAME).await;
        view.is_ok_and(|view| view.replica_count == 5 && view.circuits[0].is_outage)
    })
    .await;

    // The processes that hold or have held the lease are killed.
    replicas.drain(..3);
    for replica in &mut replicas {
        replica.set_outcome(Outcome::Success).await;
    }
    for replica in &mut replicas {
        replica.wait_for_transition("closed Recovered").await;
    }

    operator.force_open(NAME).await.unwrap();
    replicas[0].wait_for_transition("open Forced").await;
    replicas.clear();
    let mut restarted = ReplicaProcess::new(&server);
    restarted.wait_for_transition("open Forced").await;
}
