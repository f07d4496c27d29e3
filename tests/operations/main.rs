//! Observation, commands and dry runs, on single, keyed and per-endpoint layers.

mod commands;
mod dry_run;
mod events;
#[cfg(feature = "serde")]
mod files;
mod fixture;
mod live_settings;
#[cfg(feature = "metrics")]
mod metric_admission;
#[cfg(feature = "metrics")]
mod metric_labels;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "metrics")]
mod prometheus;
mod snapshot;
#[path = "../support/mod.rs"]
mod support;
