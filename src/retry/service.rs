//! The service that retries on one inner service.

use std::task::{Context, Poll};

use tower::retry::budget::Budget;
use tower::{BoxError, Service};

use super::attempt::AttemptService;
use super::future::ResponseFuture;
use super::protocol::Protocol;
use super::replay::{BuiltFrom, IntoTemplate, RequestTemplate};
use super::strategy::Shared;
use crate::shards::ShardedArc;

/// A service `S` with retries, which [`RetryLayer`](super::RetryLayer) creates. `C` is the
/// classifier.
#[derive(Clone, Debug)]
pub struct Retry<S, C> {
    pub(super) inner: S,
    pub(super) shared: ShardedArc<Shared<C>>,
}

impl<S, C> Retry<S, C> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }
}

impl<S, C, Req, T, InnerReq> Service<Req> for Retry<S, C>
where
    Req: IntoTemplate<Template = T>,
    T: RequestTemplate<Request = InnerReq>,
    InnerReq: BuiltFrom<Req>,
    S: AttemptService<InnerReq>,
    C: Protocol<S::Response>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S, C, T, S::Future, S::Response>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        self.shared.budget.deposit();
        let rules = &self.shared.rules;
        let limits = rules.read_limits(request.get_head());
        let (request, template) = request.split_request(rules.max_body_size);
        ResponseFuture {
            first_attempt: Some(self.inner.call(request)),
            retries: None,
            inner: self.inner.clone(),
            shared: self.shared.clone(),
            template: Some(template),
            limits,
        }
    }
}
