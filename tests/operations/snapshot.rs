use std::thread;

use tokio::time::{Instant, advance};
use tower_breaker::{Circuit, Outcome, Reason, State, Totals, Window};

use crate::fixture::{self, Fixture, OPEN_DURATION, build_all_fixtures, build_fixed_settings};
use crate::support::{fail_until_open, record_outcomes, secs};

fn get_completion_counts(totals: Totals) -> [u64; 5] {
    let Totals {
        succeeded,
        failed,
        ignored,
        dropped,
        refused,
        ..
    } = totals;
    [succeeded, failed, ignored, dropped, refused]
}

#[tokio::test(start_paused = true)]
async fn snapshot_reports_state_entry_time_reason_and_probe_delay() {
    for fixture in build_all_fixtures(build_fixed_settings().name("billing")) {
        let created_at = Instant::now();
        let read_snapshot = || {
            let snapshot = fixture.circuit.snapshot();
            assert_eq!(snapshot.name.as_deref(), Some("billing"));
            assert_eq!(snapshot.key.as_deref(), fixture.circuit.key());
            (
                snapshot.state,
                snapshot.since - created_at,
                snapshot.reason,
                snapshot.next_probe_in,
            )
        };
        advance(secs(5)).await;
        assert_eq!(read_snapshot(), (State::Closed, secs(0), Reason::New, None));

        fixture.fail_calls(3);
        advance(secs(10)).await;
        let (reason, remaining) = (Reason::ConsecutiveFailures, Some(OPEN_DURATION - secs(10)));
        assert_eq!(read_snapshot(), (State::Open, secs(5), reason, remaining));

        // The circuit is not read at its open deadline.
        advance(secs(100)).await;
        let deadline = secs(5) + OPEN_DURATION;
        assert_eq!(
            read_snapshot(),
            (State::HalfOpen, deadline, Reason::WaitEnded, None)
        );

        fixture.send_call();
        assert_eq!(
            read_snapshot(),
            (State::Closed, secs(115), Reason::Recovered, None)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn reason_names_rule_that_tripped() {
    let by_rate = Circuit::builder().failure_rate(0.5, Window::Calls(10), 4);
    for (settings, reason) in [
        (Circuit::builder(), Reason::FailureDebt),
        (by_rate.consecutive_failures(9), Reason::FailureRate),
    ] {
        let circuit = settings.build().unwrap();
        fail_until_open(&circuit);
        assert_eq!(circuit.snapshot().reason, reason);
    }
}

#[tokio::test(start_paused = true)]
async fn totals_count_each_call_once_and_survive_reset() {
    for Fixture { circuit, .. } in
        build_all_fixtures(build_fixed_settings().slow_call_limit(secs(2)))
    {
        let slow = circuit.try_acquire().unwrap();
        advance(secs(3)).await;
        assert_eq!(circuit.snapshot().in_flight, 1);
        slow.record(Outcome::Success);
        record_outcomes(&circuit, Outcome::Success, 9);
        record_outcomes(&circuit, Outcome::Ignored, 5);
        drop([circuit.try_acquire(), circuit.try_acquire()]);
        let late = circuit.try_acquire().unwrap();
        record_outcomes(&circuit, Outcome::Failure, 3);
        late.record(Outcome::Success);
        for _ in 0..7 {
            circuit.try_acquire().unwrap_err();
        }
        advance(OPEN_DURATION).await;
        record_outcomes(&circuit, Outcome::Failure, 1);
        circuit.reset();

        let snapshot = circuit.snapshot();
        assert_eq!(get_completion_counts(snapshot.totals), [11, 4, 5, 2, 7]);
        assert_eq!((snapshot.totals.slow, snapshot.totals.opened), (1, 2));
        assert_eq!(snapshot.in_flight, 0);
    }
}

#[test]
fn totals_are_separate_per_key() {
    let (client, circuits) = fixture::build_keyed_client(&build_fixed_settings().build().unwrap());
    for _ in 0..5 {
        fixture::send_call(&client, "failing", false);
        fixture::send_call(&client, "healthy", true);
    }
    let get_counts = |key| get_completion_counts(circuits.get(key).unwrap().snapshot().totals);
    assert_eq!(get_counts("failing"), [0, 3, 0, 0, 2]);
    assert_eq!(get_counts("healthy"), [5, 0, 0, 0, 0]);
}

#[test]
fn totals_are_exact_across_threads_during_transitions() {
    for Fixture { circuit, .. } in build_all_fixtures(Circuit::builder()) {
        let run_calls = |seed| {
            let (circuit, mut random) = (circuit.clone(), fastrand::Rng::with_seed(seed));
            let mut counts = [0; 5];
            for _ in 0..10_000 {
                match random.u32(..200) {
                    0 => circuit.trip(),
                    1..10 => circuit.reset(),
                    _ => {}
                }
                let outcomes = [Outcome::Success, Outcome::Failure, Outcome::Ignored];
                let kind_index = random.usize(..20).saturating_sub(16);
                let Ok(permit) = circuit.try_acquire() else {
                    counts[4] += 1;
                    continue;
                };
                counts[kind_index] += 1;
                if let Some(&outcome) = outcomes.get(kind_index) {
                    permit.record(outcome);
                }
            }
            counts
        };
        let counts = thread::scope(|scope| {
            let threads = [1, 2, 3, 4, 5, 6].map(|seed| scope.spawn(move || run_calls(seed)));
            threads.map(|thread| thread.join().unwrap())
        });

        let expected = [0, 1, 2, 3, 4].map(|kind_index| {
            counts
                .iter()
                .map(|thread_counts| thread_counts[kind_index])
                .sum::<u64>()
        });
        assert!(!expected.contains(&0), "{expected:?}");
        assert_eq!(get_completion_counts(circuit.snapshot().totals), expected);
        assert_eq!(circuit.snapshot().in_flight, 0);
    }
}

#[cfg(feature = "serde")]
#[tokio::test(start_paused = true)]
async fn snapshot_serializes_with_timestamp_and_readable_duration() {
    use std::time::SystemTime;

    let fixture = Fixture::new_keyed(build_fixed_settings().name("billing"));
    fixture.send_call();
    fixture.fail_calls(3);
    fixture.send_call();
    let age = crate::support::millis(28_750);
    advance(age).await;

    let before = SystemTime::now();
    let mut json = serde_json::to_value(fixture.circuit.snapshot()).unwrap();
    let since = humantime::parse_rfc3339(json["since"].take().as_str().unwrap()).unwrap();
    assert!((before - secs(1)..=SystemTime::now()).contains(&(since + age)));
    let expected = serde_json::json!({
        "name": "billing", "key": "tenant", "state": "open", "since": null,
        "reason": "consecutive_failures", "next_probe_in": "1s 250ms", "ramping": false,
        "dry_run": false,
        "in_flight": 0,
        "totals": {
            "succeeded": 1, "failed": 3, "ignored": 0, "dropped": 0, "refused": 1, "slow": 0,
            "opened": 1
        }
    });
    assert_eq!(json, expected);
}

#[cfg(feature = "serde")]
#[tokio::test(start_paused = true)]
async fn snapshot_serializes_extreme_times_in_all_formats() {
    let circuit = build_fixed_settings()
        .wait(std::time::Duration::MAX)
        .build()
        .unwrap();
    circuit.trip();
    let toml = toml::to_string(&circuit.snapshot()).unwrap();
    assert!(toml.contains("state = \"open\""), "{toml}");

    advance(secs(500 * 365 * 24 * 3600)).await;
    let yaml = serde_norway::to_string(&circuit.snapshot()).unwrap();
    assert!(yaml.contains("state: half_open"), "{yaml}");
    assert!(yaml.contains("since: 1970-01-01"), "{yaml}");
}
