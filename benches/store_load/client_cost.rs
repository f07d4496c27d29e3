//! What sharing costs a replica: on each healthy call, and in the coordinator's task.

use std::hint::black_box;
use std::time::{Duration, Instant};

use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_breaker::distributed::{Coordinator, MemoryStore, RedisStore};
use tower_breaker::{Circuit, CircuitBreakerLayer, Outcome, classify};

/// Rounds are short, so that few are preempted and the median ignores those.
const ROUND_COUNT: usize = 20_000;
/// Several pairs of circuits average out the effect of their addresses.
const PAIR_COUNT: usize = 8;
const CALLS_PER_ROUND: u32 = 4_000;
const KEY_COUNT: usize = 10_000;
const MAX_EXCHANGE_INTERVAL: Duration = Duration::from_millis(1250);

pub async fn print_call_cost(store: RedisStore) -> Result<(), BoxError> {
    let coordinator = Coordinator::new(store);
    let mut pairs = Vec::new();
    for index in 0..PAIR_COUNT {
        let settings = Circuit::builder().name(index.to_string());
        let (shared, unshared) = (settings.clone().build()?, settings.build()?);
        coordinator.register_circuit(&shared)?;
        pairs.push((shared, unshared));
    }

    // The rounds alternate on another thread, while the coordinator's task runs on this one.
    let measure_ratios = move || {
        let measure_ratio = |(shared, unshared): &(Circuit, Circuit)| {
            let [first, second, third, fourth] =
                [shared, unshared, unshared, shared].map(measure_round_secs);
            (first + fourth) / (second + third)
        };
        Vec::from_iter(pairs.iter().cycle().take(ROUND_COUNT).map(measure_ratio))
    };
    let mut ratios = tokio::task::spawn_blocking(measure_ratios).await?;
    if !coordinator.is_store_available() {
        return Err("the coordinator made no successful exchange".into());
    }
    ratios.sort_by(f64::total_cmp);
    let [lower, median, upper] = [1, 2, 3].map(|quartile| ratios[ROUND_COUNT * quartile / 4]);
    println!("\nHealthy call, shared / unshared: {median:.2} (quartiles {lower:.2} to {upper:.2})");
    Ok(())
}

fn measure_round_secs(circuit: &Circuit) -> f64 {
    let started_at = Instant::now();
    for _ in 0..CALLS_PER_ROUND {
        let permit = black_box(circuit).try_acquire();
        permit.expect("a closed circuit").record(Outcome::Success);
    }
    started_at.elapsed().as_secs_f64()
}

/// With time paused, the real time that passes is the time that the coordinator's task runs.
#[tokio::main(flavor = "current_thread", start_paused = true)]
pub async fn print_exchange_cost() -> Result<(), BoxError> {
    let settings = Circuit::builder().name("keyed").max_keys(KEY_COUNT);
    let layer = CircuitBreakerLayer::new(classify::Errors)
        .with_circuit(settings.build()?)
        .per_key(|key: &usize| *key);
    let service = layer.layer(service_fn(async |_| Ok::<_, BoxError>(())));
    for key in 0..KEY_COUNT {
        service.clone().oneshot(key).await?;
    }
    let coordinator = Coordinator::new(MemoryStore::default());
    coordinator.register_circuit(layer.circuit())?;

    let mut min_time = Duration::MAX;
    for _ in 0..300 {
        let started_at = Instant::now();
        tokio::time::sleep(MAX_EXCHANGE_INTERVAL).await;
        min_time = min_time.min(started_at.elapsed());
    }
    println!("Coordinator's task, fastest exchange for {KEY_COUNT} healthy keys: {min_time:.1?}");
    Ok(())
}
