//! The settings of a retry layer.

use std::sync::Arc;
use std::time::Duration;

use crate::settings::{InvalidSetting, ensure_setting};

pub(super) const DEFAULT_MAX_BODY_SIZE: usize = 64 * 1024;
const MAX_BUDGET_RATIO: f64 = 10.0;

/// The settings of a [`RetryLayer`](super::RetryLayer), and their builder. Each is optional.
///
/// With the `serde` feature they also load from a file.
///
/// ```
/// use std::time::Duration;
/// use tower_breaker::retry::{RetryLayer, RetrySettings};
///
/// let settings = RetrySettings::default()
///     .max_attempts(5)
///     .backoff(Duration::from_millis(100), Duration::from_secs(2));
/// let layer = RetryLayer::http().with_settings(settings)?;
/// # Ok::<(), tower_breaker::InvalidSetting>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct RetrySettings {
    pub(super) name: Option<Arc<str>>,
    pub(super) max_attempts: u32,
    pub(super) initial_backoff: Duration,
    pub(super) max_backoff: Duration,
    pub(super) budget_ratio: f64,
    pub(super) budget_reserve: u32,
    pub(super) max_retry_after: Duration,
    pub(super) max_body_size: usize,
    pub(super) assume_idempotent: bool,
    pub(super) assume_no_redirects: bool,
}

impl Default for RetrySettings {
    fn default() -> Self {
        Self {
            name: None,
            max_attempts: 3,
            initial_backoff: Duration::from_millis(50),
            max_backoff: Duration::from_secs(5),
            budget_ratio: 0.2,
            budget_reserve: 20,
            max_retry_after: Duration::from_secs(10),
            max_body_size: DEFAULT_MAX_BODY_SIZE,
            assume_idempotent: false,
            assume_no_redirects: false,
        }
    }
}

impl RetrySettings {
    /// Names the layer in logs and metrics.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The maximum number of attempts per request, the first included. The default is 3.
    pub fn max_attempts(mut self, attempt_count: u32) -> Self {
        self.max_attempts = attempt_count;
        self
    }

    /// Each delay is uniformly random below a bound that starts at `initial` and doubles up to
    /// `max`. The defaults are 50 ms and 5 s.
    pub fn backoff(mut self, initial: Duration, max: Duration) -> Self {
        self.initial_backoff = initial;
        self.max_backoff = max;
        self
    }

    /// Each first attempt adds `ratio` retries to the budget, or subtracts as many if it fails. The
    /// budget starts at `reserve` retries, and a balance above `reserve` expires in about 10 s. The
    /// defaults are 0.2 and 20.
    pub fn budget(mut self, ratio: f64, reserve: u32) -> Self {
        self.budget_ratio = ratio;
        self.budget_reserve = reserve;
        self
    }

    /// The longest `Retry-After` or `grpc-retry-pushback-ms` to wait for. A response with a longer
    /// one is returned to the caller. The default is 10 s.
    pub fn max_retry_after(mut self, max_delay: Duration) -> Self {
        self.max_retry_after = max_delay;
        self
    }

    /// The largest request body to send again, in bytes. The default is 64 KiB.
    pub fn max_body_size(mut self, byte_count: usize) -> Self {
        self.max_body_size = byte_count;
        self
    }

    /// Whether to treat every request as idempotent, `POST` and gRPC calls included. The backend
    /// may then process a request more than once. The default is `false`.
    pub fn assume_idempotent(mut self, is_idempotent: bool) -> Self {
        self.assume_idempotent = is_idempotent;
        self
    }

    /// Whether to send any HTTP request again after a connect error that does not come directly from
    /// hyper. The default is `false`, because a client such as reqwest reports the same error if a
    /// backend has processed the request and redirected it to an unreachable host. Set it if the
    /// client follows no redirects, or if the backend sends none.
    pub fn assume_no_redirects(mut self, has_no_redirects: bool) -> Self {
        self.assume_no_redirects = has_no_redirects;
        self
    }

    pub(super) fn validate_values(&self) -> Result<(), InvalidSetting> {
        let (initial, max, ratio) = (self.initial_backoff, self.max_backoff, self.budget_ratio);
        ensure_setting(
            self.max_attempts > 0,
            "max_attempts",
            "must be at least 1, since it includes the first attempt",
        )?;
        ensure_setting(!initial.is_zero(), "backoff.initial", "must be above zero")?;
        ensure_setting(
            max >= initial,
            "backoff.max",
            format_args!("must be at least `backoff.initial` ({initial:?}), but is {max:?}"),
        )?;
        ensure_setting(
            (0.0..=MAX_BUDGET_RATIO).contains(&ratio),
            "budget.ratio",
            format_args!("must be from 0 to {MAX_BUDGET_RATIO} (0.2 is 20%), but is {ratio}"),
        )?;
        ensure_setting(
            self.budget_reserve > 0,
            "budget.reserve",
            "must be at least 1; to disable retries, set `max_attempts` to 1",
        )
    }
}
