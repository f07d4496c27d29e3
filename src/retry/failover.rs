//! The service that tries several services in order.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use tower::{BoxError, Service};

use super::attempt::{Attempt, AttemptService, Progress, send_attempt};
use super::policy::{AttemptPolicy, BoxedFuture, Strategy};
use super::protocol::{AttemptFailure, Protocol};
use super::replay::{BuiltFrom, IntoTemplate, RequestTemplate};
use super::safety::{SafetyRules, StopReason};
use super::telemetry;
#[cfg(feature = "tonic")]
use crate::classify::Grpc;
use crate::classify::{Http, RequestHead};
use crate::shards::ShardedArc;
use crate::sync::ignore_poison;

/// Sends each request to the first of several services, and to the next one if that fails.
///
/// Give each service its own circuit breaker. One whose circuit is open is skipped without delay,
/// and receives requests again when its circuit admits them. After any other failure, the rules of
/// [`RetryLayer`](super::RetryLayer) decide whether the request may be sent again. Each service gets
/// at most one attempt, with no backoff and no budget.
///
/// If no service succeeds, the caller gets the last response or error of a backend, or the first
/// refusal if every circuit was open.
///
/// `poll_ready` does not poll the services: the response future waits for each one's readiness.
/// A breaker in waiting mode therefore delays the request, and is not skipped.
///
/// ```
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_breaker::{CircuitBreakerLayer, retry::Failover};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// let build_service = |status: u16| {
///     let backend = service_fn(move |_| async move {
///         http::Response::builder().status(status).body(())
///     });
///     CircuitBreakerLayer::http().layer(backend)
/// };
/// let client = Failover::http([build_service(503), build_service(200)]);
///
/// assert_eq!(client.oneshot(http::Request::new(())).await?.status(), 200);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Failover<S, C> {
    shared: ShardedArc<Shared<S, C>>,
}

#[derive(Debug)]
struct Shared<S, C> {
    /// Each is locked only while it is cloned, so that `S` need not be `Sync`.
    services: Arc<[Mutex<S>]>,
    rules: SafetyRules<C>,
}

impl<S: Clone, C> Shared<S, C> {
    fn clone_service(&self, index: usize) -> S {
        ignore_poison(self.services[index].lock()).clone()
    }
}

impl<S> Failover<S, Http> {
    /// Fails over on the failures of [`RetryLayer::http`](super::RetryLayer::http).
    pub fn http(services: impl IntoIterator<Item = S>) -> Self {
        Self::new(Http::new(), services)
    }
}

#[cfg(feature = "tonic")]
impl<S> Failover<S, Grpc> {
    /// Fails over on the failures of [`RetryLayer::grpc`](super::RetryLayer::grpc).
    pub fn grpc(services: impl IntoIterator<Item = S>) -> Self {
        Self::new(Grpc::new(), services)
    }
}

impl<S, C: Clone> Failover<S, C> {
    /// Fails over on the failures of a customized [`Http`] or `Grpc` classifier.
    ///
    /// If `services` is empty, `poll_ready` returns an error.
    pub fn new(classifier: C, services: impl IntoIterator<Item = S>) -> Self {
        let services = services.into_iter().map(Mutex::new).collect();
        Self::from_parts(services, SafetyRules::new(classifier))
    }

    /// Names this service in logs and metrics.
    pub fn with_name(self, name: impl Into<Arc<str>>) -> Self {
        self.update_rules(|rules| rules.name = Some(name.into()))
    }

    /// Sets the largest request body to send again, in bytes. The default is 64 KiB.
    pub fn with_max_body_size(self, byte_count: usize) -> Self {
        self.update_rules(|rules| rules.max_body_size = byte_count)
    }

    /// Declares that no backend redirects a request, as [`RetrySettings::assume_no_redirects`] does.
    ///
    /// [`RetrySettings::assume_no_redirects`]: super::RetrySettings::assume_no_redirects
    pub fn assume_no_redirects(self) -> Self {
        self.update_rules(|rules| rules.assume_no_redirects = true)
    }

    /// Lets `rule` decide whether a request may be processed twice. Where it returns `None`, the
    /// default applies.
    pub fn with_idempotency_rule(
        self,
        rule: impl Fn(RequestHead<'_>) -> Option<bool> + Send + Sync + 'static,
    ) -> Self {
        self.update_rules(|rules| rules.idempotency_rule = Some(Arc::new(rule)))
    }

    fn update_rules(self, update: impl FnOnce(&mut SafetyRules<C>)) -> Self {
        let mut rules = self.shared.rules.clone();
        update(&mut rules);
        Self::from_parts(self.shared.services.clone(), rules)
    }

    fn from_parts(services: Arc<[Mutex<S>]>, rules: SafetyRules<C>) -> Self {
        Self {
            shared: ShardedArc::new(Arc::new(Shared { services, rules })),
        }
    }
}

impl<S, C, Req, T, InnerReq> Service<Req> for Failover<S, C>
where
    Req: IntoTemplate<Template = T>,
    T: RequestTemplate<Request = InnerReq>,
    InnerReq: BuiltFrom<Req> + Send + 'static,
    S: AttemptService<InnerReq>,
    C: Protocol<S::Response>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxedFuture<S::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if self.shared.services.is_empty() {
            let message = "`Failover` has no services: pass at least one to its constructor";
            return Poll::Ready(Err(message.into()));
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let rules = &self.shared.rules;
        let limits = rules.read_limits(request.get_head());
        let (request, template) = request.split_request(rules.max_body_size);
        let primary = self.shared.clone_service(0);
        let mut policy = AttemptPolicy(FailoverStrategy(self.shared.clone()));
        // Tower's `Retry` starts only after a failure, since the first attempt needs no copy of the request.
        Box::pin(async move {
            let mut result = send_attempt(primary, || Ok(request)).await;
            let Some(failure) = policy.find_failure(&result) else {
                return result;
            };
            let mut attempt = Attempt::new(template, limits);
            if !policy.schedule_retry(&mut attempt, &mut result, failure) {
                return result;
            }
            drop(result);
            let shared = policy.0.0.clone();
            (policy.run_attempts(attempt, move |index| shared.clone_service(index))).await
        })
    }
}

#[derive(Clone)]
struct FailoverStrategy<S, C>(ShardedArc<Shared<S, C>>);

impl<S, C> Strategy for FailoverStrategy<S, C>
where
    S: Clone + Send + 'static,
    C: Clone + Send + Sync + 'static,
{
    type Classifier = C;

    fn get_rules(&self) -> &SafetyRules<C> {
        &self.0.rules
    }

    fn schedule_attempt(
        &mut self,
        failure: &AttemptFailure,
        progress: Progress,
    ) -> Result<Duration, StopReason> {
        let next_index = progress.failure_count as usize;
        if next_index == self.0.services.len() {
            return Err(StopReason::AttemptsExhausted);
        }
        progress.limits.check_deadline(Duration::ZERO)?;
        telemetry::record_failover(self.0.rules.name.as_deref(), next_index, failure.cause);
        Ok(Duration::ZERO)
    }
}
