//! The settings in which one member of a group differs from its parent.

use std::sync::Arc;

use super::Settings;

pub(crate) struct SettingsOverride {
    /// The parent's settings when the member was reconfigured. Fields equal to these are inherited.
    base: Arc<Settings>,
    own: Arc<Settings>,
}

impl SettingsOverride {
    /// `None` if `own` equals `base`.
    pub(crate) fn new(base: Arc<Settings>, own: &Arc<Settings>) -> Option<Box<Self>> {
        (base != *own).then(|| {
            Box::new(Self {
                base,
                own: own.clone(),
            })
        })
    }

    /// Returns `inherited` with the member's changes. Where the combination is invalid, the member
    /// keeps its own values for the interdependent fields, and inherits the rest.
    pub(crate) fn apply_to(&self, inherited: &Settings) -> Arc<Settings> {
        macro_rules! merge_fields {
            ($($field:ident),*) => {
                Settings {
                    $($field: if self.own.$field == self.base.$field { inherited } else { &self.own }.$field.clone()),*
                }
            };
        }
        let mut merged = merge_fields!(
            name,
            rules,
            slow_call_limit,
            stall_detection,
            min_stall_duration,
            dropped_calls,
            wait,
            backoff_multiplier,
            max_retry_after,
            probes,
            successes_to_close,
            probe_failure_rate,
            probe_timeout,
            ramp,
            max_keys,
            max_ejection_ratio,
            dry_run
        );
        let own = &self.own;
        if merged.validate_rules().is_err() {
            merged.rules = own.rules.clone();
            merged.slow_call_limit = own.slow_call_limit;
        }
        if merged.validate_backoff().is_err() {
            merged.wait = own.wait;
            merged.backoff_multiplier = own.backoff_multiplier;
        }
        if merged.validate_probes().is_err() {
            merged.probes = own.probes;
            merged.successes_to_close = own.successes_to_close;
            merged.probe_failure_rate = own.probe_failure_rate;
        }
        Arc::new(merged)
    }
}
