//! The trait for a user's own rule.

use std::fmt;
use std::sync::Arc;

use crate::time::Timestamp;

/// Counts of the calls that bypassed the state machine.
pub(crate) trait FastPathCounts: Send {
    fn count_successes(&self) -> u64;

    /// Counts the callers that found the circuit open.
    fn count_demand(&self) -> u64;
}

/// Decides when a closed circuit opens. Add one with [`Settings::rule`](crate::Settings::rule).
///
/// The value in the settings is a template: each circuit gets a clone, and a new clone whenever it
/// closes. The methods run under the circuit's lock, so they must be quick and must not use the
/// circuit.
///
/// ```
/// use tower_breaker::{Call, Circuit, Outcome, State, TripRule};
///
/// /// Opens once a number of failures is used up, however far apart they are.
/// #[derive(Clone)]
/// struct Budget(u32);
///
/// impl TripRule for Budget {
///     fn trips(&mut self, call: &Call<'_>) -> bool {
///         self.0 -= u32::from(call.failed());
///         self.0 == 0
///     }
/// }
///
/// let circuit = Circuit::builder().rule(Budget(2)).build()?;
/// for outcome in [Outcome::Failure, Outcome::Success, Outcome::Failure] {
///     circuit.try_acquire()?.record(outcome);
/// }
/// assert_eq!(circuit.state(), State::Open);
/// # Ok::<(), tower::BoxError>(())
/// ```
pub trait TripRule: Send + Sync + 'static {
    /// Records a success or a failure, and returns `true` to open the circuit. Ignored calls never
    /// arrive here.
    fn trips(&mut self, call: &Call<'_>) -> bool;

    /// Whether a success would leave the rule's state unchanged. While every rule says so,
    /// successes may skip the lock and [`trips`](Self::trips).
    fn is_at_rest(&self) -> bool {
        false
    }
}

/// A result, as a [`TripRule`] sees it.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub(crate) is_failure: bool,
    pub(crate) now: Timestamp,
    pub(crate) fast_path: Option<&'a dyn FastPathCounts>,
}

impl Call<'_> {
    /// Whether the call counts against the backend.
    pub fn failed(&self) -> bool {
        self.is_failure
    }

    /// The time of the result, by tokio's clock.
    pub fn now(&self) -> tokio::time::Instant {
        self.now.into()
    }

    pub(super) fn count_fast_path_successes(&self) -> u64 {
        self.fast_path.map_or(0, FastPathCounts::count_successes)
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("failed", &self.failed())
            .finish_non_exhaustive()
    }
}

/// Creates new instances of a user's rule.
#[derive(Clone)]
pub(crate) struct RuleTemplate(Arc<dyn Fn() -> Box<dyn TripRule> + Send + Sync>);

impl RuleTemplate {
    pub(crate) fn new(template: impl TripRule + Clone) -> Self {
        Self(Arc::new(move || Box::new(template.clone())))
    }

    pub(super) fn create_rule(&self) -> Box<dyn TripRule> {
        self.0()
    }
}

impl PartialEq for RuleTemplate {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for RuleTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
