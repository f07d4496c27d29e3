//! Unit tests of the rules, with exact control of completion order and of fast-path counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::default::{FailureDetector, StallDetector};
use super::{Call, FastPathCounts, RateConfig, RuleConfig, RuleSet, RuleSubject, Window};
use crate::latency::{CallLog, LatencyEstimate};
use crate::outcome::Outcome;
use crate::telemetry::Evidence;
use crate::time::Timestamp;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct MockFastPath(AtomicU64);

impl FastPathCounts for MockFastPath {
    fn count_successes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn count_demand(&self) -> u64 {
        0
    }
}

fn build_rate_config(window: Window) -> RuleConfig {
    RuleConfig::FailureRate(RateConfig {
        threshold: 0.5,
        window,
        minimum_calls: 2,
    })
}

fn record_call(
    rules: &mut RuleSet,
    fast_path: &MockFastPath,
    is_failure: bool,
    now: Timestamp,
) -> Option<Evidence> {
    let call = Call {
        is_failure,
        now,
        fast_path: Some(fast_path),
    };
    rules
        .record_call(RuleSubject::Failures, &call)
        .map(|(_, evidence)| evidence)
}

/// Logs one call per character of `script`, one second apart: `s`uccess, `f`ailure, `i`gnored or `p`ending.
fn build_log(script: &str, start: Timestamp) -> CallLog {
    let mut log = CallLog::default();
    for index in 0..script.len() as u32 {
        log.insert_call(start + SECOND * index);
    }
    for (sequence, letter) in (0..).zip(script.chars()) {
        let outcome = match letter {
            's' => Outcome::Success,
            'f' => Outcome::Failure,
            'i' => Outcome::Ignored,
            _ => continue,
        };
        log.complete_call(sequence);
        log.get_sample_mut(sequence).unwrap().outcome = Some(outcome);
    }
    log
}

/// Evaluates the failure at `sequence` of `script` when the last call is admitted.
fn evaluate_failure(script: &str, sequence: u64) -> Option<Evidence> {
    let start = Timestamp::now();
    let now = start + SECOND * (script.len() as u32 - 1);
    let log = build_log(script, start);
    let run =
        FailureDetector::default().record_failure(sequence, &log, &LatencyEstimate::default(), now);
    run.map(|run| run.to_evidence())
}

#[test]
fn rate_windows_include_fast_path_successes() {
    for window in [Window::Calls(100), Window::Time(SECOND * 10)] {
        let (fast_path, now) = (MockFastPath::default(), Timestamp::now());
        // These preceded the rule, and must not count.
        fast_path.0.store(1000, Relaxed);
        let mut rules = RuleSet::new(&[build_rate_config(window)]);
        for _ in 0..2 {
            assert_eq!(record_call(&mut rules, &fast_path, false, now), None);
        }
        fast_path.0.fetch_add(8, Relaxed);
        for _ in 0..9 {
            assert_eq!(
                record_call(&mut rules, &fast_path, true, now),
                None,
                "{window:?}"
            );
        }
        assert_eq!(
            record_call(&mut rules, &fast_path, true, now),
            Some(Evidence::new(10, 20))
        );
    }
}

#[test]
fn skip_deadline_requires_minimum_calls_and_no_other_active_rule() {
    let (fast_path, now) = (MockFastPath::default(), Timestamp::now());
    let configs = [
        build_rate_config(Window::Time(SECOND * 64)),
        RuleConfig::ConsecutiveFailures(5),
    ];
    let mut rules = RuleSet::new(&configs);
    let bucket_end = Some(now + SECOND);
    for (is_failure, expected) in [
        (false, None),
        (false, bucket_end),
        (true, None),
        (false, bucket_end),
    ] {
        record_call(&mut rules, &fast_path, is_failure, now);
        assert_eq!(rules.compute_skip_deadline(), expected);
    }
}

#[test]
fn failure_run_extends_in_both_directions_of_admission_order() {
    for sequence in 2..7 {
        assert_eq!(
            evaluate_failure("ssfffff", sequence),
            Some(Evidence::new(5, 5))
        );
    }
}

#[test]
fn failure_run_counts_pending_call_as_success_and_skips_ignored_call() {
    for (script, expected) in [
        ("ffiff", Some(Evidence::new(4, 4))),
        ("ffsff", None),
        ("ffpff", None),
        ("fffsfff", Some(Evidence::new(6, 7))),
        ("fffpfff", Some(Evidence::new(6, 7))),
    ] {
        assert_eq!(
            evaluate_failure(script, script.len() as u64 - 1),
            expected,
            "{script}"
        );
    }
}

#[test]
fn failure_run_is_no_outage_when_later_calls_succeed() {
    assert_eq!(
        evaluate_failure("ffffffffff", 4),
        Some(Evidence::new(10, 10))
    );
    assert_eq!(evaluate_failure("fffffsssss", 4), None);
}

#[test]
fn stall_check_is_due_when_oldest_pending_call_becomes_late() {
    let (start, min_duration) = (Timestamp::now(), SECOND * 2);
    let mut log = build_log("ssp", start);
    let mut detector = StallDetector::default();
    detector.record_admission(min_duration, start);
    // The pending call starts at 2 s, so it passes the four durations at 4, 8, 20 and 56 s.
    for expected_secs in [2, 4, 8, 20, 56] {
        let now = detector.get_next_check().unwrap();
        assert_eq!(now, start + SECOND * expected_secs);
        let run = detector.detect_stall(min_duration, &mut log, &LatencyEstimate::default(), now);
        assert!(run.is_none());
    }
    assert_eq!(detector.get_next_check(), None);
}

#[test]
fn stall_duration_is_suspended_only_by_three_recent_refutations() {
    let min_duration = SECOND * 2;
    for (refutation_count, interval_secs, latency_secs, expected_secs) in
        [(2, 1, 3, 2), (3, 300, 3, 2), (3, 299, 3, 6), (3, 1, 6, 18)]
    {
        let mut now = Timestamp::now();
        let mut detector = StallDetector::default();
        detector.discard_runs(&build_log(&"s".repeat(500), now));
        for _ in 0..refutation_count {
            now = now + SECOND * interval_secs;
            detector.record_refutation(min_duration, SECOND * latency_secs, now);
        }
        assert_eq!(
            detector.compute_stall_duration(min_duration, now),
            SECOND * expected_secs,
            "{refutation_count} refutations of {latency_secs} s, {interval_secs} s apart"
        );
    }
}
