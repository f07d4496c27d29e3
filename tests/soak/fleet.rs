//! Two replicas that share their state, each with a pool of the same three servers. One retries
//! over its pool, and the other fails over.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::{StreamExt, stream};
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tower::Layer;
use tower::discover::Change;
use tower_breaker::distributed::{Coordinator, MemoryStore};
use tower_breaker::pool::Pool;
use tower_breaker::retry::{Failover, RetryLayer};
use tower_breaker::{Circuit, CircuitBreakerLayer, Reason, Snapshot, State};

use crate::server::Server;
use crate::support::millis;
use crate::traffic::{CALL_TIMEOUT, Callers, ObservedCounts, Stack, build_transport};
use crate::{run_soak, wait_until};

type EchoPool = Pool<Request<String>, Response<Incoming>>;

const REPLICA_COUNT: usize = 2;
const SERVER_COUNT: usize = 3;

#[test]
fn fleet_loses_no_call_or_memory_over_three_cycles() {
    run_soak(3, Fleet::new, async |fleet| fleet.run_cycle(4_000).await);
}

#[test]
#[ignore = "takes minutes"]
fn fleet_loses_no_call_or_memory_over_a_million_calls() {
    run_soak(20, Fleet::new, async |fleet| fleet.run_cycle(50_000).await);
}

struct Fleet {
    servers: [Server; SERVER_COUNT],
    replicas: [Replica; REPLICA_COUNT],
}

struct Replica {
    pool: EchoPool,
    stack: Stack,
    discovery: UnboundedSender<Change<SocketAddr, Stack>>,
    coordinator: Coordinator,
}

impl Replica {
    fn new(store: MemoryStore, build_stack: fn(EchoPool) -> Stack) -> Self {
        // By default, repeated ejections last up to a minute.
        let circuit = Circuit::builder()
            .name("echo")
            .wait(millis(250))
            .build()
            .unwrap();
        let (discovery, mut changes) = unbounded_channel();
        let changes = stream::poll_fn(move |cx| changes.poll_recv(cx)).map(Ok::<_, Infallible>);
        let pool = Pool::new(CircuitBreakerLayer::http().with_circuit(circuit), changes);
        let coordinator = Coordinator::new(store);
        coordinator.register_circuit(pool.circuit()).unwrap();
        Self {
            stack: build_stack(pool.clone()),
            pool,
            discovery,
            coordinator,
        }
    }
}

impl Fleet {
    fn new() -> Self {
        let store = MemoryStore::default();
        Self {
            servers: [(); SERVER_COUNT].map(|()| Server::new_stopped()),
            replicas: [
                Replica::new(store.clone(), |pool| {
                    Stack::new(RetryLayer::http().layer(pool))
                }),
                Replica::new(store, |pool| Stack::new(Failover::http(vec![pool; 3]))),
            ],
        }
    }

    /// Each cycle has new endpoints, so the heap between cycles holds no idle connection.
    async fn run_cycle(&self, success_count: u64) {
        let counts = Arc::<ObservedCounts>::default();
        self.send_changes(|address| {
            Change::Insert(
                address,
                build_transport(address, CALL_TIMEOUT, counts.clone()),
            )
        });
        let has_all_endpoints = || self.list_snapshots().count() == REPLICA_COUNT * SERVER_COUNT;
        wait_until("every endpoint is discovered", has_all_endpoints).await;

        self.run_outages(success_count, &counts).await;
        self.check_totals(&counts).await;

        self.send_changes(Change::Remove);
        wait_until("every endpoint is removed", || {
            self.list_snapshots().count() == 0
        })
        .await;
    }

    fn send_changes(&self, build_change: impl Fn(SocketAddr) -> Change<SocketAddr, Stack>) {
        for replica in &self.replicas {
            for server in &self.servers {
                replica
                    .discovery
                    .send(build_change(server.address))
                    .unwrap();
            }
        }
    }

    /// One stopped server, a total outage and an override, each between healthy periods.
    async fn run_outages(&self, success_count: u64, counts: &Arc<ObservedCounts>) {
        let is_closed = || {
            self.list_snapshots()
                .all(|snapshot| snapshot.state == State::Closed)
        };
        let run_healthy_period = || counts.wait_for_successes(success_count / 5, is_closed);
        self.servers.iter().for_each(Server::start_listening);
        let stacks = self
            .replicas
            .each_ref()
            .map(|replica| replica.stack.clone());
        let callers = Callers::spawn_tasks(&stacks, counts);
        run_healthy_period().await;

        self.servers[0].stop_listening().await;
        let is_ejected = || {
            let mut snapshots = self.list_snapshots().step_by(SERVER_COUNT);
            snapshots.all(|snapshot| snapshot.state != State::Closed)
        };
        counts
            .wait_for_successes(success_count / 5, is_ejected)
            .await;
        self.servers[0].start_listening();
        run_healthy_period().await;

        self.stop_servers().await;
        let is_open = || {
            self.list_snapshots()
                .all(|snapshot| snapshot.state != State::Closed)
        };
        wait_until("a total outage opens every circuit", is_open).await;
        self.servers.iter().for_each(Server::start_listening);
        run_healthy_period().await;

        self.replicas[0]
            .coordinator
            .force_open("echo")
            .await
            .unwrap();
        let is_forced = || {
            self.list_snapshots()
                .all(|snapshot| snapshot.reason == Reason::Forced)
        };
        wait_until("the override reaches every circuit", is_forced).await;
        self.replicas[1]
            .coordinator
            .release_override("echo")
            .await
            .unwrap();
        run_healthy_period().await;

        callers.stop_tasks().await;
        self.stop_servers().await;
    }

    async fn stop_servers(&self) {
        for server in &self.servers {
            server.stop_listening().await;
        }
    }

    fn list_snapshots(&self) -> impl Iterator<Item = Snapshot> {
        let endpoints = self
            .replicas
            .iter()
            .flat_map(|replica| replica.pool.circuits());
        endpoints.map(|endpoint| endpoint.snapshot())
    }

    async fn check_totals(&self, counts: &ObservedCounts) {
        // A pool's task may still hold a call that its caller has cancelled.
        let is_idle = || {
            self.list_snapshots()
                .all(|snapshot| snapshot.in_flight == 0)
        };
        wait_until("no call is in flight", is_idle).await;
        println!("{counts:?}");
        let totals: Vec<_> = self
            .list_snapshots()
            .map(|snapshot| snapshot.totals)
            .collect();
        let completion_counts = totals
            .iter()
            .map(|totals| totals.succeeded + totals.failed + totals.dropped);
        assert_eq!(completion_counts.sum::<u64>(), counts.sent.load(SeqCst));
        let success_count: u64 = totals.iter().map(|totals| totals.succeeded).sum();
        assert_eq!(success_count, counts.succeeded.load(SeqCst));

        let sent_calls = [&counts.succeeded, &counts.failed, &counts.cancelled];
        let sent_call_count: u64 = sent_calls.iter().map(|count| count.load(SeqCst)).sum();
        assert!(
            counts.sent.load(SeqCst) > sent_call_count,
            "no call was retried"
        );
    }
}
