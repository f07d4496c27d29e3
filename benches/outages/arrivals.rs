//! The start times of calls, in seconds.

use std::iter;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

#[derive(Clone, Copy)]
pub enum Arrivals {
    /// A Poisson process with this many calls per second.
    Poisson(f64),
    /// `size` simultaneous calls at time zero, and again after each `interval_secs`.
    Batches { size: usize, interval_secs: f64 },
}

impl Arrivals {
    /// Returns an infinite ascending sequence.
    pub fn generate_times(self, seed: u64) -> Box<dyn Iterator<Item = f64>> {
        match self {
            Self::Poisson(rate) => Box::new(generate_poisson_arrivals(rate, seed)),
            Self::Batches {
                size,
                interval_secs,
            } => Box::new((0..).map(move |index| (index / size) as f64 * interval_secs)),
        }
    }
}

/// Returns the times of a Poisson process with `rate` arrivals per second.
pub fn generate_poisson_arrivals(rate: f64, seed: u64) -> impl Iterator<Item = f64> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut time = 0.0;
    iter::repeat_with(move || {
        time += rng.sample::<f64, _>(Exp1) / rate;
        time
    })
}
