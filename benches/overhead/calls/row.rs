//! A row of the report: candidates that are sampled alternately.

use crate::sampling::{Candidate, Series};

/// The candidate whose time is subtracted from the others in its row.
pub const BARE: &str = "bare";
pub const TOWER_BREAKER: &str = "tower-breaker";

pub struct Row {
    pub name: &'static str,
    /// The candidate that the row's ratio is relative to.
    pub peer: Option<&'static str>,
    /// Called only if the row matches the filter.
    pub build_candidates: Box<dyn Fn() -> Vec<Candidate>>,
}

impl Row {
    pub fn new(
        name: &'static str,
        build_candidates: impl Fn() -> Vec<Candidate> + 'static,
    ) -> Self {
        Self {
            name,
            peer: None,
            build_candidates: Box::new(build_candidates),
        }
    }

    pub fn with_peer(self, peer: &'static str) -> Self {
        Self {
            peer: Some(peer),
            ..self
        }
    }
}

pub struct RowResult {
    pub name: &'static str,
    pub peer: Option<&'static str>,
    pub series: Vec<Series>,
}
