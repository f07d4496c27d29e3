//! Steady traffic to a healthy backend, until no call is refused or delayed.

use std::collections::VecDeque;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use tokio::time::Instant;
use tower_breaker::State;

use crate::invariants::{Call, InvariantChecker};
use crate::steps::{CONSUMER_COUNT, Completion};
use crate::support::{millis, secs};

const TICK_INTERVAL: Duration = millis(250);
/// Longer than any limit or open duration in a `SettingsSpec`, so that a reopening would occur within it.
const OBSERVATION_PERIOD: Duration = secs(30);
const MAX_PERIOD_COUNT: usize = 10;

#[derive(Clone, Debug)]
pub struct Traffic {
    /// The callers with permits that arrive at each tick.
    callers: usize,
    /// How many of the consumers call at each tick. The rest stay as the history left them.
    consumers: usize,
    latency: Duration,
    response_kind: ResponseKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ResponseKind {
    Complete,
    EndlessStream,
    /// The caller drops the stream after its first message.
    AbandonedStream,
}

prop_compose! {
    pub fn generate_traffic()(
        (callers, consumers) in (select(&[0, 1, 8]), 0..=CONSUMER_COUNT)
            .prop_filter("at least one caller", |(callers, consumers)| callers + consumers > 0),
        latency in select(vec![Duration::ZERO, TICK_INTERVAL, secs(3), secs(15)]),
        response_kind in select(&[ResponseKind::Complete, ResponseKind::Complete, ResponseKind::EndlessStream, ResponseKind::AbandonedStream]),
    ) -> Traffic {
        Traffic { callers, consumers, latency, response_kind }
    }
}

pub async fn assert_recovers(mut history: InvariantChecker, mut traffic: Traffic) {
    let circuit = history.circuit.clone();
    circuit.release();
    if history.spec.slow.is_some() {
        // A backend that is slower than the limit is not healthy.
        traffic.latency = traffic.latency.min(TICK_INTERVAL);
    }
    let mut in_flight = VecDeque::new();
    let mut streams = Vec::new();

    for _ in 0..MAX_PERIOD_COUNT {
        // Only the traffic touches the circuit within a period, so a lost wake-up is not masked.
        let (before, started_at) = (circuit.snapshot(), Instant::now());
        let mut has_admitted_all = true;
        while started_at.elapsed() < OBSERVATION_PERIOD {
            let callers =
                (0..traffic.callers).map(|_| circuit.try_acquire().ok().map(Call::Permit));
            let consumers = history.consumers[..traffic.consumers].iter_mut();
            let consumers = consumers.map(|consumer| {
                consumer
                    .poll_ready()
                    .then(|| consumer.start_call())?
                    .map(Call::Sent)
            });
            for call in callers.chain(consumers) {
                has_admitted_all &= call.is_some();
                in_flight.extend(call.map(|call| (Instant::now(), call)));
            }
            let due_count =
                in_flight.partition_point(|(since, _)| since.elapsed() >= traffic.latency);
            for (_, call) in in_flight.drain(..due_count) {
                match call {
                    Call::Permit(mut permit) if traffic.response_kind != ResponseKind::Complete => {
                        permit.mark_delivering();
                        streams.extend(
                            (traffic.response_kind == ResponseKind::EndlessStream)
                                .then_some(permit),
                        );
                    }
                    call => _ = call.complete_call(Completion::Success),
                }
            }
            tokio::time::advance(TICK_INTERVAL).await;
        }
        let after = circuit.snapshot();
        // The totals tell what a dry run would have refused.
        let stayed_closed =
            before.state == State::Closed && after.totals.opened == before.totals.opened;
        if has_admitted_all && stayed_closed && after.totals.refused == before.totals.refused {
            return;
        }
    }
    panic!(
        "calls are still refused or delayed: {:?}",
        circuit.snapshot()
    );
}
