//! Takes short timing samples of a closure, on one thread or on two concurrently.

use std::hint::spin_loop;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Much shorter than a scheduler time slice, so that most samples are not preempted.
const SAMPLE_DURATION: Duration = Duration::from_micros(500);
/// The number of steps between clock reads.
const BATCH_SIZE: usize = 128;

/// A candidate's samples, in nanoseconds per step.
pub struct Series {
    pub name: &'static str,
    pub nanos: Vec<f64>,
}

pub struct Candidate {
    pub series: Series,
    take_sample: Box<dyn FnMut() -> Sample>,
}

struct Sample {
    nanos_per_step: f64,
    is_valid: bool,
}

impl Candidate {
    /// Times `run_step`, which does one unit of work.
    pub fn new(name: &'static str, run_step: impl FnMut() + 'static) -> Self {
        Self::new_batched(name, batch_steps(run_step))
    }

    /// Times `run_batch`, which returns the number of steps that it ran.
    pub fn new_batched(name: &'static str, mut run_batch: impl FnMut() -> usize + 'static) -> Self {
        Self::from_sampler(name, move || {
            Measurement::time_batches(&mut run_batch, SAMPLE_DURATION).to_sample()
        })
    }

    /// Times one call of `run_batch` per sample, at least `interval` after the previous one.
    pub fn new_rate_limited(
        name: &'static str,
        interval: Duration,
        mut run_batch: impl FnMut() -> usize + 'static,
    ) -> Self {
        let mut previous_end = Instant::now();
        Self::from_sampler(name, move || {
            // Sleeping would let other processes evict the caches.
            while previous_end.elapsed() < interval {
                spin_loop();
            }
            let measurement = Measurement::time_batches(&mut run_batch, Duration::ZERO);
            previous_end = Instant::now();
            measurement.to_sample()
        })
    }

    /// Times one of `steps` on each of two cores. A sample is valid only if both threads ran
    /// throughout it, since a thread that runs alone has no contention.
    pub fn new_parallel(name: &'static str, steps: [impl FnMut() + Send + 'static; 2]) -> Self {
        let mut core_ids = core_affinity::get_core_ids()
            .unwrap_or_default()
            .into_iter();
        let arrival_count = Arc::new(AtomicUsize::new(0));
        let workers = steps.map(|run_step| {
            let core_id = core_ids.next().expect("this row needs two CPU cores");
            let arrival_count = arrival_count.clone();
            let (start_sender, start_receiver) = mpsc::channel();
            let (result_sender, result_receiver) = mpsc::channel();
            thread::spawn(move || {
                core_affinity::set_for_current(core_id);
                let mut run_batch = batch_steps(run_step);
                for () in start_receiver {
                    // A `Barrier` sleeps, so its threads would start too far apart.
                    let expected_count =
                        (arrival_count.fetch_add(1, SeqCst) + 1).next_multiple_of(2);
                    while arrival_count.load(SeqCst) < expected_count {
                        spin_loop();
                    }
                    let measurement = Measurement::time_batches(&mut run_batch, SAMPLE_DURATION);
                    result_sender.send(measurement).unwrap();
                }
            });
            (start_sender, result_receiver)
        });
        Self::from_sampler(name, move || {
            for (start_sender, _) in &workers {
                start_sender.send(()).unwrap();
            }
            let [a, b] = workers
                .each_ref()
                .map(|(_, result_receiver)| result_receiver.recv().unwrap());
            let skew = a.start.max(b.start) - a.start.min(b.start);
            let nanos = (a.duration + b.duration).as_nanos() as f64;
            Sample {
                nanos_per_step: nanos / (a.step_count + b.step_count) as f64,
                is_valid: skew < SAMPLE_DURATION / 50 && !a.is_preempted() && !b.is_preempted(),
            }
        })
    }

    fn from_sampler(name: &'static str, take_sample: impl FnMut() -> Sample + 'static) -> Self {
        Self {
            series: Series {
                name,
                nanos: Vec::new(),
            },
            take_sample: Box::new(take_sample),
        }
    }

    /// Takes one sample, stores it if it is valid, and returns its nanoseconds per step.
    pub fn record_sample(&mut self) -> f64 {
        let sample = (self.take_sample)();
        if sample.is_valid {
            self.series.nanos.push(sample.nanos_per_step);
        }
        sample.nanos_per_step
    }
}

fn batch_steps(mut run_step: impl FnMut()) -> impl FnMut() -> usize {
    move || {
        for _ in 0..BATCH_SIZE {
            run_step();
        }
        BATCH_SIZE
    }
}

/// One thread's part of a sample.
struct Measurement {
    start: Instant,
    duration: Duration,
    max_batch_duration: Duration,
    step_count: usize,
}

impl Measurement {
    /// Calls `run_batch` at least once, and until `min_duration` has elapsed.
    // Not inlined, so that profilers show a symbol for each candidate.
    #[inline(never)]
    fn time_batches(run_batch: &mut impl FnMut() -> usize, min_duration: Duration) -> Self {
        let mut measurement = Self {
            start: Instant::now(),
            duration: Duration::ZERO,
            max_batch_duration: Duration::ZERO,
            step_count: 0,
        };
        loop {
            measurement.step_count += run_batch();
            let elapsed = measurement.start.elapsed();
            let batch_duration = elapsed - measurement.duration;
            measurement.max_batch_duration = measurement.max_batch_duration.max(batch_duration);
            measurement.duration = elapsed;
            if elapsed >= min_duration {
                return measurement;
            }
        }
    }

    fn to_sample(&self) -> Sample {
        Sample {
            nanos_per_step: self.duration.as_nanos() as f64 / self.step_count as f64,
            is_valid: true,
        }
    }

    fn is_preempted(&self) -> bool {
        self.max_batch_duration > SAMPLE_DURATION / 2
    }
}
