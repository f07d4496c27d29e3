//! Real traffic on loopback through repeated outages.
//!
//! The long forms print their figures: `cargo test --all-features --test soak -- --ignored --nocapture`.

#[cfg(all(feature = "distributed", feature = "pool", feature = "retry"))]
mod fleet;
mod server;
mod single_circuit;
#[path = "../support/mod.rs"]
mod support;
mod traffic;

use std::alloc::System;
use std::sync::{Mutex, PoisonError};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::runtime::{Builder, Handle};
use tokio::time::{sleep, timeout};

use crate::support::{millis, secs};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Lets the runtime's queues grow. A leak of one word per call exceeds it in the short forms.
const HEAP_TOLERANCE_BYTES: usize = 48 * 1024;

/// Runs `run_cycle` repeatedly, and asserts that it leaks no task and that the heap does not grow.
fn run_soak<T>(cycle_count: usize, build_state: impl FnOnce() -> T, run_cycle: impl AsyncFn(&T)) {
    // The heap is measured for the whole process.
    static SERIAL_LOCK: Mutex<()> = Mutex::new(());
    let _serial_guard = SERIAL_LOCK.lock().unwrap_or_else(PoisonError::into_inner);

    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(4).enable_all().build().unwrap();
    let mut heap_sizes = Vec::with_capacity(cycle_count);
    runtime.block_on(async {
        let (state, metrics) = (build_state(), Handle::current().metrics());
        let background_task_count = metrics.num_alive_tasks();
        for _ in 0..cycle_count {
            run_cycle(&state).await;
            wait_until("all connections end", || {
                metrics.num_alive_tasks() == background_task_count
            })
            .await;
            let stats = HEAP.stats();
            heap_sizes.push(stats.bytes_allocated - stats.bytes_deallocated);
        }
        drop(state);
        wait_until("all background tasks end", || {
            metrics.num_alive_tasks() == 0
        })
        .await;
    });

    println!("heap bytes after each cycle: {heap_sizes:?}");
    let max_bytes = heap_sizes[0] + HEAP_TOLERANCE_BYTES;
    assert!(
        heap_sizes.iter().all(|&bytes| bytes < max_bytes),
        "the heap grew: {heap_sizes:?}"
    );
}

/// Each stage ends on a condition and not on time, so a loaded machine only makes it slower.
async fn wait_until(description: &str, mut is_met: impl FnMut() -> bool) {
    let poll_condition = async {
        while !is_met() {
            sleep(millis(10)).await;
        }
    };
    let result = timeout(secs(180), poll_condition).await;
    result.unwrap_or_else(|_| panic!("timed out waiting until {description}"));
}
