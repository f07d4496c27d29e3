//! One circuit with the default settings, in front of one server.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::task::JoinSet;
use tower::Layer;
use tower_breaker::{Circuit, CircuitBreakerLayer, Reason, State};

use crate::server::Server;
use crate::support::secs;
use crate::traffic::{CALL_TIMEOUT, Callers, ObservedCounts, Stack, build_transport};
use crate::{run_soak, wait_until};

#[test]
fn circuit_loses_no_call_or_memory_over_three_cycles() {
    run_soak(3, SoakState::new, async |state| {
        state.run_cycle(4_000).await
    });
}

#[test]
#[ignore = "takes minutes"]
fn circuit_loses_no_call_or_memory_over_a_million_calls() {
    run_soak(20, SoakState::new, async |state| {
        state.run_cycle(50_000).await
    });
}

struct SoakState {
    circuit: Circuit,
    server: Server,
    counts: Arc<ObservedCounts>,
}

impl SoakState {
    fn new() -> Self {
        Self {
            circuit: Circuit::default(),
            server: Server::new_stopped(),
            counts: Arc::default(),
        }
    }

    fn build_stack(&self, call_timeout: Duration) -> Stack {
        let layer = CircuitBreakerLayer::http().with_circuit(self.circuit.clone());
        Stack::new(layer.layer(build_transport(
            self.server.address,
            call_timeout,
            self.counts.clone(),
        )))
    }

    /// A hang with no timeout, a stopped server and a hang with timeouts, each between healthy periods.
    async fn run_cycle(&self, success_count: u64) {
        let is_open = || self.circuit.state() == State::Open;
        let is_closed = || self.circuit.state() == State::Closed;
        let run_healthy_period = || self.counts.wait_for_successes(success_count / 4, is_closed);
        let spawn_callers =
            || Callers::spawn_tasks(&[self.build_stack(CALL_TIMEOUT)], &self.counts);

        self.server.start_listening();
        let callers = spawn_callers();
        run_healthy_period().await;
        callers.stop_tasks().await;
        self.run_hang_without_timeout().await;

        let callers = spawn_callers();
        run_healthy_period().await;
        self.server.stop_listening().await;
        wait_until("a stopped server opens the circuit", is_open).await;
        self.server.start_listening();
        run_healthy_period().await;

        self.server.set_hung(true);
        wait_until("timeouts open the circuit", is_open).await;
        self.server.set_hung(false);
        run_healthy_period().await;

        callers.stop_tasks().await;
        self.server.stop_listening().await;
        self.check_totals();
    }

    async fn run_hang_without_timeout(&self) {
        // On a loaded machine, the last calls of the healthy period may have timed out.
        self.circuit.reset();
        self.server.set_hung(true);
        let (stack, mut calls) = (self.build_stack(secs(3_600)), JoinSet::new());
        wait_until("stall detection opens the circuit", || {
            calls.spawn(self.counts.clone().send_call(stack.clone()));
            self.circuit.state() == State::Open
        })
        .await;
        assert_eq!(self.circuit.snapshot().reason, Reason::Stalled);

        // A late success would show that the server was only slow, so the calls must fail.
        self.server.stop_listening().await;
        calls.join_all().await;
        self.server.start_listening();
    }

    fn check_totals(&self) {
        let (counts, snapshot) = (&*self.counts, self.circuit.snapshot());
        let totals = snapshot.totals;
        println!("{totals:?}");
        let expected = [
            &counts.succeeded,
            &counts.failed,
            &counts.cancelled,
            &counts.refused,
        ];
        let expected = expected.map(|count| count.load(SeqCst));
        assert!(!expected[..3].contains(&0), "{counts:?}");
        assert_eq!(
            [
                totals.succeeded,
                totals.failed,
                totals.dropped,
                totals.refused
            ],
            expected
        );
        assert_eq!((totals.ignored, snapshot.in_flight), (0, 0));
        assert_eq!(expected.iter().sum::<u64>(), counts.started.load(SeqCst));
        let expected_request_count = totals.succeeded..=counts.sent.load(SeqCst);
        assert!(expected_request_count.contains(&self.server.get_request_count()));
    }
}
