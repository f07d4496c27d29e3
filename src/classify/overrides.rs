//! The overrides that `Http` and `Grpc` share. `Status` is an HTTP status or a gRPC code.

use std::fmt;
use std::sync::Arc;

use http::HeaderMap;

use super::Tracking;
use super::head::{HttpRequest, RequestHead};
use crate::circuit::Outcome;

type ExemptPredicate = dyn Fn(RequestHead<'_>) -> bool + Send + Sync;
type ClassifyFn<Status> = dyn Fn(Status, &HeaderMap) -> Option<Outcome> + Send + Sync;

/// `None` until the first override, so that cloning the default classifier for a call is free.
#[derive(Clone)]
pub(super) struct Overrides<Status>(Option<Arc<OverrideSet<Status>>>);

#[derive(Clone)]
struct OverrideSet<Status> {
    failure_statuses: Vec<Status>,
    /// Whether the default failure statuses apply in addition to `failure_statuses`.
    keeps_default_failures: bool,
    /// `None` keeps the default ignored statuses.
    ignored_statuses: Option<Vec<Status>>,
    classify_fn: Option<Arc<ClassifyFn<Status>>>,
    exempt_predicate: Option<Arc<ExemptPredicate>>,
}

impl<Status: Copy + PartialEq> Overrides<Status> {
    fn make_mut(&mut self) -> &mut OverrideSet<Status> {
        Arc::make_mut(self.0.get_or_insert_with(|| {
            Arc::new(OverrideSet {
                failure_statuses: Vec::new(),
                keeps_default_failures: true,
                ignored_statuses: None,
                classify_fn: None,
                exempt_predicate: None,
            })
        }))
    }

    pub(super) fn set_failures(&mut self, statuses: impl IntoIterator<Item = Status>) {
        let overrides = self.make_mut();
        overrides.failure_statuses = statuses.into_iter().collect();
        overrides.keeps_default_failures = false;
    }

    pub(super) fn add_failures(&mut self, statuses: impl IntoIterator<Item = Status>) {
        self.make_mut().failure_statuses.extend(statuses);
    }

    pub(super) fn set_ignored(&mut self, statuses: impl IntoIterator<Item = Status>) {
        self.make_mut().ignored_statuses = Some(statuses.into_iter().collect());
    }

    pub(super) fn set_classify_fn(&mut self, classify: Arc<ClassifyFn<Status>>) {
        self.make_mut().classify_fn = Some(classify);
    }

    pub(super) fn set_exempt_predicate(&mut self, predicate: Arc<ExemptPredicate>) {
        self.make_mut().exempt_predicate = Some(predicate);
    }

    #[inline]
    pub(super) fn classify_request(&self, request: &impl HttpRequest) -> Tracking {
        let overrides = self.0.as_ref();
        match overrides.and_then(|overrides| overrides.exempt_predicate.as_ref()) {
            Some(is_exempt) if is_exempt(request.get_head()) => Tracking::Exempt,
            _ => Tracking::Counted,
        }
    }

    /// Returns the outcome that the closure, or else a list, assigns to `status`.
    #[inline]
    pub(super) fn find_outcome(&self, status: Status, headers: &HeaderMap) -> Option<Outcome> {
        let overrides = self.0.as_ref()?;
        let ignored_statuses = overrides.ignored_statuses.as_deref().unwrap_or_default();
        if let Some(classify) = &overrides.classify_fn
            && let Some(outcome) = classify(status, headers)
        {
            Some(outcome)
        } else if ignored_statuses.contains(&status) {
            Some(Outcome::Ignored)
        } else {
            let is_failure = overrides.failure_statuses.contains(&status);
            is_failure.then_some(Outcome::Failure)
        }
    }

    /// Returns the outcome of a status in no list: a success if its default list was replaced.
    #[inline]
    pub(super) fn resolve_default(&self, default_outcome: Outcome) -> Outcome {
        match (&self.0, default_outcome) {
            (Some(set), Outcome::Failure) if !set.keeps_default_failures => Outcome::Success,
            (Some(set), Outcome::Ignored) if set.ignored_statuses.is_some() => Outcome::Success,
            _ => default_outcome,
        }
    }
}

impl<Status> Default for Overrides<Status> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Status: fmt::Debug> fmt::Debug for Overrides<Status> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Overrides");
        if let Some(overrides) = &self.0 {
            debug
                .field("failure_statuses", &overrides.failure_statuses)
                .field("keeps_default_failures", &overrides.keeps_default_failures)
                .field("ignored_statuses", &overrides.ignored_statuses);
        }
        debug.finish_non_exhaustive()
    }
}
