//! Seeded streams of calls. Results are sampled on arrival, so every breaker gets the same calls.

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::arrivals::Arrivals;
use crate::call::{Call, CallProfile};

/// The healthy period after an incident.
const RECOVERY_PERIOD_SECS: f64 = 120.0;

/// A healthy period, and then episodes during which the profile's fault applies.
#[derive(Clone, Copy)]
pub struct Incident {
    pub name: &'static str,
    pub profile: CallProfile,
    pub healthy_secs: f64,
    pub episode_count: usize,
    /// The mean duration of an episode.
    pub episode_secs: f64,
    /// The mean interval between episodes.
    pub gap_secs: f64,
    pub loads: &'static [Load],
}

#[derive(Clone, Copy)]
pub struct Load {
    /// Calls per second.
    pub rate: f64,
    /// The number of runs to average.
    pub seed_count: u64,
}

/// One stream of calls. Times are in seconds.
pub struct Traffic {
    pub arrivals: Arrivals,
    pub profile: CallProfile,
    /// The interval in which calls arrive.
    pub period: Range<f64>,
    pub episodes: Vec<Range<f64>>,
    pub rng: Xoshiro256PlusPlus,
}

impl Traffic {
    /// Scales each duration by 0.5 to 1.5, so that no fixed wait matches an incident by chance.
    pub fn from_incident(incident: Incident, rate: f64, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut episodes = Vec::new();
        let mut start = incident.healthy_secs;
        for _ in 0..incident.episode_count {
            let end = start + incident.episode_secs * rng.random_range(0.5..1.5);
            episodes.push(start..end);
            start = end + incident.gap_secs * rng.random_range(0.5..1.5);
        }
        Self {
            arrivals: Arrivals::Poisson(rate),
            profile: incident.profile,
            period: 0.0..start + RECOVERY_PERIOD_SECS,
            episodes,
            rng,
        }
    }

    pub fn generate_calls(self) -> impl Iterator<Item = Call> {
        let Range { start, end } = self.period;
        let mut rng = self.rng;
        self.arrivals
            .generate_times(rng.random())
            .map(move |offset| start + offset)
            .take_while(move |&time| time < end)
            .map(move |time| self.profile.sample_call(time, &self.episodes, &mut rng))
    }
}
