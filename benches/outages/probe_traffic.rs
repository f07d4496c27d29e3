//! The percentage of calls that the default circuit sends to a failed backend after it has opened.

use crate::candidates::TOWER_BREAKER;
use crate::replay::{Decision, replay_calls};
use crate::scenarios::OUTAGE;
use crate::simulation::map_in_parallel;
use crate::traffic::{Incident, Traffic};

const RATE: f64 = 400.0;
const OUTAGE_DURATIONS_SECS: [f64; 3] = [2.0, 30.0, 600.0];
const SEED_COUNT: u64 = 5;

pub fn print_report() {
    let percents = map_in_parallel(&OUTAGE_DURATIONS_SECS, |&episode_secs| {
        let incident = Incident {
            episode_secs,
            ..OUTAGE
        };
        let (mut offered_count, mut sent_count) = (0, 0);
        for seed in 0..SEED_COUNT {
            let mut has_opened = false;
            let calls = Traffic::from_incident(incident, RATE, seed).generate_calls();
            replay_calls(calls, &TOWER_BREAKER, seed, |call, decision| {
                has_opened = call.is_in_episode && (has_opened || decision == Decision::Refused);
                offered_count += u32::from(has_opened);
                sent_count += u32::from(has_opened && decision == Decision::Sent);
            });
        }
        100.0 * f64::from(sent_count) / f64::from(offered_count)
    });

    println!("\nProbes: a total outage at {RATE} calls/s, from the first refusal to its end\n");
    println!("{:>10}{:>20}", "outage, s", "reach the backend");
    for (duration, percent) in OUTAGE_DURATIONS_SECS.iter().zip(percents) {
        println!("{duration:>10}{percent:>19.3}%");
    }
}
