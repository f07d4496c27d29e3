//! A service in waiting mode, polled manually, whose calls the test completes.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_test::task::{self, Spawn};
use tower::util::BoxService;
use tower::{BoxError, Layer, Service, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer, classify};

pub struct Consumer {
    service: BoxService<oneshot::Receiver<Result<(), BoxError>>, (), BoxError>,
    task: Spawn<()>,
    is_pending: bool,
}

/// A call that has reached the backend.
pub struct SentCall {
    response_sender: oneshot::Sender<Result<(), BoxError>>,
    response: BoxFuture<'static, Result<(), BoxError>>,
}

impl Consumer {
    pub fn new(circuit: &Circuit) -> Self {
        let layer = CircuitBreakerLayer::new(classify::Errors).with_circuit(circuit.clone());
        let backend = service_fn(|receiver: oneshot::Receiver<_>| receiver.map(Result::unwrap));
        Self {
            service: BoxService::new(layer.wait_when_open().layer(backend)),
            task: task::spawn(()),
            is_pending: false,
        }
    }

    /// As under an executor, a pending consumer runs again only once it is woken.
    pub fn poll_ready(&mut self) -> bool {
        if !self.is_pending || self.task.is_woken() {
            let poll = self.task.enter(|cx, _| self.service.poll_ready(cx));
            self.is_pending = poll.map(Result::unwrap).is_pending();
        }
        !self.is_pending
    }

    /// Returns `None` for a refusal.
    pub fn start_call(&mut self) -> Option<SentCall> {
        let (response_sender, request) = oneshot::channel();
        let mut response = self.service.call(request);
        let is_sent = (&mut response).now_or_never().is_none();
        is_sent.then_some(SentCall {
            response_sender,
            response,
        })
    }
}

impl SentCall {
    pub fn send_response(self, is_success: bool) {
        let result = if is_success {
            Ok(())
        } else {
            Err("failed".into())
        };
        self.response_sender.send(result).unwrap();
        assert_eq!(self.response.now_or_never().unwrap().is_ok(), is_success);
    }
}
