//! The explicit rules of a `Settings`.

use std::ops::Deref;

use crate::rule::RuleConfig;

/// In the order of insertion, which selects the `Reason` when several rules trip on one call.
#[derive(Clone, Debug, Default)]
pub(crate) struct RuleList(Vec<RuleConfig>);

impl RuleList {
    pub(super) fn add_rule(&mut self, rule: RuleConfig) {
        self.0.push(rule);
    }

    /// Adds `rule`, replacing every rule of the same kind and window.
    pub(super) fn set_rule(&mut self, rule: RuleConfig) {
        let is_replaced = |other: &RuleConfig| has_same_kind_and_window(&rule, other);
        let index = self.0.iter().position(is_replaced).unwrap_or(self.0.len());
        self.0.retain(|other| !is_replaced(other));
        self.0.insert(index, rule);
    }
}

fn has_same_kind_and_window(left: &RuleConfig, right: &RuleConfig) -> bool {
    use RuleConfig::{ConsecutiveFailures, FailureRate, SlowCallRate};
    match (left, right) {
        (ConsecutiveFailures(_), ConsecutiveFailures(_)) => true,
        (FailureRate(left), FailureRate(right)) | (SlowCallRate(left), SlowCallRate(right)) => {
            left.window == right.window
        }
        _ => false,
    }
}

/// Compares as sets: the order does not affect which call opens a circuit, and a file cannot express it.
impl PartialEq for RuleList {
    fn eq(&self, other: &Self) -> bool {
        self.iter().all(|rule| other.contains(rule)) && other.iter().all(|rule| self.contains(rule))
    }
}

impl Deref for RuleList {
    type Target = [RuleConfig];

    fn deref(&self) -> &[RuleConfig] {
        &self.0
    }
}

impl FromIterator<RuleConfig> for RuleList {
    fn from_iter<I: IntoIterator<Item = RuleConfig>>(rules: I) -> Self {
        Self(Vec::from_iter(rules))
    }
}
