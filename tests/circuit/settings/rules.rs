//! Which earlier rules a new rule replaces.

use tower_breaker::{Circuit, Outcome, Reason, Window};

use crate::support::{fail_until_open, record_outcomes, secs};

#[test]
fn rate_replaces_only_same_kind_and_window() {
    let (count_window, time_window) = (Window::Calls(10), Window::Time(secs(10)));
    let build_other_rules = || {
        Circuit::builder()
            .failure_rate(0.3, time_window, 5)
            .failure_rate(0.3, Window::Calls(20), 5)
            .slow_call_rate(0.3, count_window, 5)
    };
    let replaced = build_other_rules()
        .failure_rate(0.5, count_window, 5)
        .add_failure_rate(0.6, count_window, 4)
        .failure_rate(0.9, count_window, 8)
        .slow_call_rate(0.2, time_window, 1)
        .slow_call_rate(0.8, time_window, 2);
    let expected = build_other_rules()
        .add_failure_rate(0.9, count_window, 8)
        .add_slow_call_rate(0.8, time_window, 2);
    assert_eq!(replaced, expected);
    assert_ne!(replaced, expected.add_failure_rate(0.5, count_window, 5));
}

#[test]
fn added_rates_share_one_window() {
    let settings = Circuit::builder()
        .failure_rate(0.9, Window::Calls(100), 10)
        .add_failure_rate(0.5, Window::Calls(100), 50);
    for (success_count, expected_failure_count) in [(0, 10), (25, 25)] {
        let circuit = settings.clone().build().unwrap();
        record_outcomes(&circuit, Outcome::Success, success_count);
        assert_eq!(fail_until_open(&circuit), expected_failure_count);
    }
}

#[test]
fn replaced_rule_keeps_precedence_on_simultaneous_trip() {
    let settings = Circuit::builder()
        .failure_rate(0.5, Window::Calls(10), 9)
        .consecutive_failures(3)
        .failure_rate(0.5, Window::Calls(10), 3);
    let circuit = settings.build().unwrap();
    assert_eq!(fail_until_open(&circuit), 3);
    assert_eq!(circuit.snapshot().reason, Reason::FailureRate);
}
