//! Unit tests of the call log, the sampler and the latency estimate.

use std::time::Duration;

use super::{CallLog, LatencyEstimate, Sampler, is_call_sampled};
use crate::outcome::Outcome;
use crate::time::Timestamp;

fn complete_call(log: &mut CallLog, sequence: u64, outcome: Outcome) {
    log.complete_call(sequence).unwrap();
    log.get_sample_mut(sequence).unwrap().outcome = Some(outcome);
    if outcome != Outcome::Ignored {
        log.advance_retention();
    }
}

fn record_calls(log: &mut CallLog, outcome: Outcome, call_count: u32) {
    for _ in 0..call_count {
        let sequence = log.insert_call(Timestamp::now());
        complete_call(log, sequence, outcome);
    }
}

#[test]
fn log_stays_small_behind_call_in_flight() {
    for (outcome, max_length) in [
        (Outcome::Success, 4),
        (Outcome::Ignored, 4),
        (Outcome::Failure, 520),
    ] {
        let mut log = CallLog::default();
        let in_flight = log.insert_call(Timestamp::now());
        record_calls(&mut log, outcome, 10_000);
        assert!(log.iter_from(0).len() <= max_length, "{outcome:?}");
        assert!(
            log.get_sample_mut(in_flight)
                .unwrap()
                .is_awaiting_response()
        );
    }
}

#[test]
fn compaction_preserves_success_count_between_calls_in_flight() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut log = CallLog::default();
        let (mut outcomes, mut in_flight) = (Vec::new(), Vec::new());
        for _ in 0..2000 {
            in_flight.push(log.insert_call(Timestamp::now()));
            outcomes.push(None);
            while in_flight.len() > rng.usize(2..40) {
                let sequence = in_flight.swap_remove(rng.usize(..in_flight.len()));
                let outcome =
                    [Outcome::Success, Outcome::Failure, Outcome::Ignored][rng.usize(..3)];
                complete_call(&mut log, sequence, outcome);
                outcomes[sequence as usize] = Some(outcome);
            }
        }
        in_flight.push(log.get_next_sequence());
        in_flight.sort_unstable();
        let mut start = 0;
        for end in in_flight {
            let range = outcomes[start as usize..end as usize].iter();
            let expected = range
                .filter(|&&outcome| outcome == Some(Outcome::Success))
                .count();
            assert_eq!(
                log.count_responses(start, end),
                expected as u64,
                "seed {seed}"
            );
            start = end + 1;
        }
    }
}

#[test]
fn batch_ends_after_ten_milliseconds_or_at_completion() {
    let start = Timestamp::now();
    let mut log = CallLog::default();
    for millis in [0, 5, 10, 11, 12] {
        log.insert_call(start + Duration::from_millis(millis));
    }
    complete_call(&mut log, 4, Outcome::Failure);
    log.insert_call(start + Duration::from_millis(12));
    let batch_sizes: Vec<_> = log
        .iter_from(0)
        .map(|sample| log.get_batch_size(sample))
        .collect();
    assert_eq!(batch_sizes, [3, 3, 3, 2, 2, 1]);
}

#[test]
fn batch_splits_at_maximum_size() {
    let now = Timestamp::now();
    let mut log = CallLog::default();
    for _ in 0..70_000 {
        log.insert_call(now);
    }
    let ends = [log.iter_from(0).next(), log.iter_from(0).next_back()];
    let batch_sizes = ends.map(|sample| log.get_batch_size(sample.unwrap()));
    assert_eq!(batch_sizes, [65_535, 70_000 - 65_535]);
}

#[test]
fn sampler_times_about_one_thousand_calls_per_second() {
    for calls_per_second in [900, 5000, 100_000] {
        let start = Timestamp::now();
        let mut sampler = Sampler::default();
        let mut timed_count = 0_u32;
        for index in 0..calls_per_second * 3 {
            if is_call_sampled(index.into(), sampler.get_level()) {
                sampler.record_call(start + Duration::from_secs(1) * index / calls_per_second);
                // The first two seconds include the initial budget.
                timed_count += u32::from(index >= calls_per_second * 2);
            }
        }
        let expected = calls_per_second.min(1000);
        assert!(
            timed_count.abs_diff(expected) <= 20,
            "{timed_count} of {calls_per_second}"
        );
    }
}

#[test]
fn sampler_times_every_call_soon_after_burst() {
    let start = Timestamp::now();
    let mut sampler = Sampler::default();
    for _ in 0..10_000 {
        sampler.record_call(start);
    }
    assert_eq!(sampler.get_level(), 8);
    sampler.record_call(start + Duration::from_millis(130));
    assert_eq!(sampler.get_level(), 0);
}

#[test]
fn sample_does_not_align_with_periodic_requests() {
    for period in [2, 3, 4, 16] {
        let mut timed_counts = vec![0_u32; period];
        for index in 0..16_000 * period {
            timed_counts[index % period] += u32::from(is_call_sampled(index as u64, 4));
        }
        assert!(
            timed_counts.iter().all(|count| count.abs_diff(1000) < 50),
            "{timed_counts:?}"
        );
    }
}

#[test]
fn typical_latency_follows_only_successes() {
    let mut estimate = LatencyEstimate::default();
    estimate.record_latency(Outcome::Success, Duration::from_millis(800));
    estimate.record_latency(Outcome::Failure, Duration::from_secs(30));
    estimate.record_latency(Outcome::Ignored, Duration::from_secs(30));
    assert_eq!(estimate.get_typical(), Duration::from_millis(800));
    estimate.record_latency(Outcome::Success, Duration::from_millis(1600));
    assert_eq!(estimate.get_typical(), Duration::from_millis(900));
}
