//! The trait bounds that the breaker requires and provides, and the state that its clones share.

use std::cell::Cell;
use std::convert::Infallible;
use std::fmt::Debug;
use std::future::{Ready, ready};
use std::rc::Rc;
use std::task::{Context, Poll};

use tower::load::{Constant, Load};
use tower::{Layer, Service, ServiceExt};
use tower_breaker::classify::{Errors, Http};
use tower_breaker::{Circuit, CircuitBreaker, CircuitBreakerLayer, CircuitOpen, Permit, when_open};

use crate::backend::{MockRequest, MockService};
use crate::{assert_refused, build_layer, build_single_failure_circuit};

/// Neither `Clone`, `Send`, `Sync` nor `'static`, and nor are its requests and responses.
struct LocalService<'a>(&'a Cell<u32>);

impl<'a> Service<&'a str> for LocalService<'a> {
    type Response = Rc<&'a str>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: &'a str) -> Self::Future {
        self.0.set(self.0.get() + 1);
        ready(Ok(Rc::new(request)))
    }
}

#[tokio::test]
async fn inner_service_may_borrow_and_be_non_send() {
    let (call_count, request) = (Cell::new(0), String::from("hello"));
    let layer = CircuitBreakerLayer::new(Errors);
    let refusing = layer.layer(LocalService(&call_count));
    assert_eq!(*refusing.oneshot(&request).await.unwrap(), "hello");
    let waiting = layer.wait_when_open().layer(LocalService(&call_count));
    assert_eq!(*waiting.oneshot(&request).await.unwrap(), "hello");
    assert_eq!(call_count.get(), 2);
}

// These are checked by compiling.
const _: () = {
    const fn assert_shareable<T: Clone + Send + Sync + Unpin + Debug + 'static>() {}
    const fn assert_send_sync<T: Send + Sync + Debug + 'static>() {}

    assert_shareable::<Circuit>();
    assert_shareable::<CircuitOpen>();
    assert_shareable::<CircuitBreakerLayer<Http>>();
    assert_shareable::<CircuitBreakerLayer<Errors, Circuit, when_open::Wait>>();
    assert_shareable::<CircuitBreaker<(), Http>>();
    assert_shareable::<CircuitBreaker<(), Errors, Circuit, when_open::Wait>>();
    assert_shareable::<CircuitBreaker<(), Http, Circuit, when_open::Respond>>();
    assert_send_sync::<Permit>();

    // A request that is not `Send` does not make the response future `!Send`.
    type Inner = tower::util::ServiceFn<fn(Rc<()>) -> Ready<Result<(), Infallible>>>;
    assert_send_sync::<<CircuitBreaker<Inner, Errors> as Service<Rc<()>>>::Future>();
};

#[tokio::test(start_paused = true)]
async fn layer_clones_and_services_share_circuit() {
    let layer = build_layer(&build_single_failure_circuit());
    let earlier = layer.clone().layer(MockService::default());
    layer
        .layer(MockService::default())
        .oneshot(MockRequest::Fail)
        .await
        .unwrap_err();

    assert_eq!(earlier.circuit().snapshot(), layer.circuit().snapshot());
    for service in [
        earlier.clone(),
        earlier,
        layer.layer(MockService::default()),
    ] {
        assert_refused(service.oneshot(MockRequest::Succeed).await);
    }
}

#[tokio::test(start_paused = true)]
async fn separate_layers_have_separate_circuits() {
    let [first, second] = [(); 2].map(|()| CircuitBreakerLayer::new(Errors));
    first.circuit().trip();
    second
        .layer(MockService::default())
        .oneshot(MockRequest::Succeed)
        .await
        .unwrap();
}

#[test]
fn inner_service_and_load_are_accessible() {
    let layer = CircuitBreakerLayer::new(Errors);
    let mut service = layer.layer(Constant::new((), 1));
    assert_eq!(service.load(), 1);
    *service.get_mut() = Constant::new((), 2);
    assert_eq!(service.get_ref().load(), 2);
    assert_eq!(service.into_inner().load(), 2);
}
