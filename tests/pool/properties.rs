//! Properties of random pools under random sequences of faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::runtime::Builder;
use tower_breaker::{Circuit, State};

use crate::cluster::{Behavior, Cluster, DEAD, HEALTHY, HUNG};
use crate::support::{millis, secs};

const MAX_ENDPOINT_COUNT: usize = 9;

/// The behavior of each endpoint, and the number of seconds for which it lasts.
type Phase = (Vec<Behavior>, u64);

fn generate_serving_behavior() -> impl Strategy<Value = Behavior> {
    let failure_ratios = prop_oneof![Just(0.0), 0.0..0.5];
    let latencies = prop_oneof![Just(10), 1..600u64];
    (failure_ratios, latencies).prop_map(|(failure_ratio, latency)| Behavior {
        failure_ratio,
        latency: millis(latency),
        ..HEALTHY
    })
}

fn generate_phases(
    behaviors: impl Strategy<Value = Behavior>,
) -> impl Strategy<Value = Vec<Phase>> {
    let phase = (
        prop::collection::vec(behaviors, MAX_ENDPOINT_COUNT),
        1..25u64,
    );
    prop::collection::vec(phase, 1..4)
}

/// Returns the number of refusals.
async fn run_phases(cluster: &mut Cluster, phases: &[Phase], rate: u32) -> usize {
    let mut refusal_count = 0;
    for (behaviors, seconds) in phases {
        for (index, &behavior) in behaviors[..cluster.circuits.len()].iter().enumerate() {
            cluster.set_behavior([index], behavior);
        }
        refusal_count += cluster
            .send_traffic(rate, secs(*seconds))
            .await
            .refusal_count;
    }
    refusal_count
}

fn run_paused<T>(future: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    runtime.unwrap().block_on(future)
}

proptest! {
    #![proptest_config(Config {
        cases: 20,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn ejection_limit_holds_while_endpoints_serve(
        endpoint_count in 2..=MAX_ENDPOINT_COUNT,
        max_ejection_ratio in 0.0..1.0f64,
        slow_call_limit in prop::option::of(20..300u64),
        rate in 10..80u32,
        phases in generate_phases(generate_serving_behavior()),
    ) {
        let mut settings = Circuit::builder().max_ejection_ratio(max_ejection_ratio);
        if let Some(limit) = slow_call_limit {
            settings = settings.slow_call_limit(millis(limit));
        }
        let max_unclosed_count = Arc::new(AtomicUsize::new(0));
        let refusal_count = run_paused(async {
            let mut cluster = Cluster::with_settings(endpoint_count, settings);
            let (unclosed_count, maximum) = (AtomicUsize::new(0), max_unclosed_count.clone());
            cluster.parent.on_change(move |transition, _| {
                unclosed_count.fetch_add(usize::from(transition.from == State::Closed), SeqCst);
                unclosed_count.fetch_sub(usize::from(transition.to == State::Closed), SeqCst);
                maximum.fetch_max(unclosed_count.load(SeqCst), SeqCst);
            });
            run_phases(&mut cluster, &phases, rate).await
        });
        let limit = (max_ejection_ratio * endpoint_count as f64) as usize;
        prop_assert!(max_unclosed_count.load(SeqCst) <= limit);
        prop_assert_eq!(refusal_count, 0);
    }

    #[test]
    fn healthy_endpoints_return_within_max_ejection_duration(
        endpoint_count in 2..=MAX_ENDPOINT_COUNT,
        rate in 10..50u32,
        phases in generate_phases(prop_oneof![Just(DEAD), Just(HUNG), generate_serving_behavior()]),
    ) {
        let unclosed = run_paused(async {
            let mut cluster = Cluster::new(endpoint_count);
            run_phases(&mut cluster, &phases, rate).await;
            cluster.set_behavior(0..endpoint_count, HEALTHY);
            cluster.send_traffic(rate, secs(70)).await;
            cluster.list_unclosed()
        });
        prop_assert_eq!(unclosed, [0; 0]);
    }
}
