//! Simulated time: a paused tokio clock that advances from one event to the next.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime;

/// The clock and the pending events. Times are seconds from the start of the run.
pub struct Timeline<E> {
    now: Duration,
    /// The sequence number orders simultaneous events by when they were scheduled.
    events: BTreeMap<(Duration, u64), E>,
    last_sequence_number: u64,
}

impl<E> Timeline<E> {
    pub fn get_time(&self) -> f64 {
        self.now.as_secs_f64()
    }

    pub fn count_events(&self) -> usize {
        self.events.len()
    }

    /// An event whose `time` is infinite stays pending until the run ends.
    pub fn schedule_event(&mut self, time: f64, event: E) {
        self.last_sequence_number += 1;
        let time = match time {
            f64::INFINITY => Duration::MAX,
            _ => Duration::from_secs_f64(time),
        };
        self.events.insert((time, self.last_sequence_number), event);
    }

    /// Advances the clock to the next event and returns it, or to `limit` if that is earlier.
    pub fn pop_event_before(&mut self, limit: f64) -> Option<E> {
        let limit = Duration::from_secs_f64(limit);
        let due_entry = self.events.first_entry().filter(|e| e.key().0 <= limit);
        let time = due_entry.as_ref().map_or(limit, |entry| entry.key().0);
        // The first poll advances the clock. Later polls only yield to tasks, and there are none.
        tokio::time::advance(time - self.now).now_or_never();
        self.now = time;
        due_entry.map(|entry| entry.remove())
    }
}

/// Calls `run` with its own paused clock.
pub fn run_simulation<E, T>(seed: u64, run: impl FnOnce(&mut Timeline<E>) -> T) -> T {
    // The circuit samples its jitter from this thread's generator.
    fastrand::seed(seed);
    let runtime = runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime without I/O always builds");
    let _context = runtime.enter();
    let mut timeline = Timeline {
        now: Duration::ZERO,
        events: BTreeMap::new(),
        last_sequence_number: 0,
    };
    run(&mut timeline)
}

/// Maps each of `jobs` on its own thread, and preserves their order.
pub fn map_in_parallel<J: Sync, T: Send>(jobs: &[J], run: impl Fn(&J) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = jobs.iter().map(|job| scope.spawn(|| run(job))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|r| r.expect("a run panicked")).collect()
    })
}
