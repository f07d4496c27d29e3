//! The layer that adds retries to a service.

use std::sync::Arc;

use tower_layer::Layer;

use super::safety::SafetyRules;
use super::service::Retry;
use super::settings::RetrySettings;
use super::strategy::Shared;
#[cfg(feature = "tonic")]
use crate::classify::Grpc;
use crate::classify::{Http, RequestHead};
use crate::settings::InvalidSetting;
use crate::shards::ShardedArc;

/// Retries failed requests, with backoff and a budget. Put it outside the circuit breaker.
///
/// A request gets up to 3 attempts. One that is not idempotent is sent again only if it provably
/// did not reach the application. An open circuit ends the retries, and the caller gets the last
/// response or error of the backend. [`RetrySettings`] lists the defaults.
///
/// The layer owns the budget: its clones and all their services share it.
///
/// ```
/// use std::time::Duration;
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_breaker::{CircuitBreakerLayer, retry::RetryLayer};
///
/// let client = ServiceBuilder::new()
///     .layer(RetryLayer::http())
///     .layer(CircuitBreakerLayer::http())
///     .timeout(Duration::from_secs(1))
///     .service(Client::builder(TokioExecutor::new()).build_http());
///
/// let request = http::Request::get("http://127.0.0.1:0/").body(String::new())?;
/// let response_future = client.oneshot(request);
/// # Ok::<(), http::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryLayer<C> {
    shared: ShardedArc<Shared<C>>,
}

impl RetryLayer<Http> {
    /// Retries the failures of the [`Http`] classifier, and 429.
    ///
    /// A request is idempotent if its method is, or if it has an `Idempotency-Key` header.
    pub fn http() -> Self {
        Self::new(Http::new())
    }
}

#[cfg(feature = "tonic")]
impl RetryLayer<Grpc> {
    /// Retries the failures of the [`Grpc`] classifier, and `RESOURCE_EXHAUSTED`, under gRFC A6.
    ///
    /// A gRPC request does not show whether its method is idempotent. So a call that may have reached
    /// its handler is retried only if it is [marked idempotent](Self::with_idempotency_rule) or has
    /// `idempotency-key` metadata. No call is retried after response headers, and `grpc-timeout`
    /// covers all attempts together.
    pub fn grpc() -> Self {
        Self::new(Grpc::new())
    }
}

impl<C: Clone> RetryLayer<C> {
    /// Retries the failures of a customized [`Http`] or `Grpc` classifier.
    pub fn new(classifier: C) -> Self {
        Self::from_parts(SafetyRules::new(classifier), RetrySettings::default())
    }

    /// Replaces the settings, and starts a new budget.
    ///
    /// # Errors
    ///
    /// Returns the first setting whose value is invalid.
    pub fn with_settings(self, settings: RetrySettings) -> Result<Self, InvalidSetting> {
        settings.validate_values()?;
        let rules = SafetyRules {
            name: settings.name.clone(),
            max_body_size: settings.max_body_size,
            assume_idempotent: settings.assume_idempotent,
            assume_no_redirects: settings.assume_no_redirects,
            ..self.shared.rules.clone()
        };
        Ok(Self::from_parts(rules, settings))
    }

    /// Lets `rule` decide whether a request may be processed twice, and starts a new budget. Where
    /// `rule` returns `None`, the default applies.
    ///
    /// ```
    /// use tower_breaker::retry::RetryLayer;
    ///
    /// let layer = RetryLayer::http()
    ///     .with_idempotency_rule(|request| (request.path == "/search").then_some(true));
    /// ```
    pub fn with_idempotency_rule(
        self,
        rule: impl Fn(RequestHead<'_>) -> Option<bool> + Send + Sync + 'static,
    ) -> Self {
        let mut rules = self.shared.rules.clone();
        rules.idempotency_rule = Some(Arc::new(rule));
        Self::from_parts(rules, self.shared.settings.clone())
    }

    fn from_parts(rules: SafetyRules<C>, settings: RetrySettings) -> Self {
        Self {
            shared: ShardedArc::new(Arc::new(Shared::new(rules, settings))),
        }
    }
}

impl<S, C> Layer<S> for RetryLayer<C> {
    type Service = Retry<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        Retry {
            inner,
            shared: self.shared.clone(),
        }
    }
}
