//! A breaker polled manually, on a mock task that records wake-ups.

use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_test::task::{self, Spawn};
use tokio_test::{assert_pending, assert_ready_ok};
use tower::util::BoxService;
use tower::{BoxError, Layer, Service};
use tower_breaker::Circuit;

use crate::backend::{MockRequest, MockService};
use crate::support::advance_to_half_open;
use crate::{build_layer, build_single_failure_circuit};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Refusing,
    Waiting,
}

pub const MODES: [Mode; 2] = [Mode::Refusing, Mode::Waiting];

/// A circuit that one failure opens, and its backend.
pub struct Fixture {
    pub circuit: Circuit,
    pub backend: MockService,
}

impl Fixture {
    pub fn new_closed() -> Self {
        Self {
            circuit: build_single_failure_circuit(),
            backend: MockService::default(),
        }
    }

    pub fn new_open() -> Self {
        let fixture = Self::new_closed();
        fixture.circuit.trip();
        fixture
    }

    pub async fn new_half_open() -> Self {
        let fixture = Self::new_open();
        advance_to_half_open(&fixture.circuit).await;
        fixture
    }

    pub fn build_service(&self, mode: Mode) -> BoxService<MockRequest, (), BoxError> {
        let (layer, backend) = (build_layer(&self.circuit), self.backend.clone());
        match mode {
            Mode::Refusing => BoxService::new(layer.layer(backend)),
            Mode::Waiting => BoxService::new(layer.wait_when_open().layer(backend)),
        }
    }

    pub fn create_client(&self, mode: Mode) -> ManualClient {
        ManualClient {
            service: self.build_service(mode),
            task: task::spawn(()),
        }
    }

    /// A client whose first `poll_ready` returned `Ready`.
    #[track_caller]
    pub fn create_ready_client(&self, mode: Mode) -> ManualClient {
        let mut client = self.create_client(mode);
        assert_ready_ok!(client.poll_ready());
        client
    }

    /// A client whose `poll_ready` returned `Pending`, and that has not been woken.
    #[track_caller]
    pub fn create_pending_client(&self, mode: Mode) -> ManualClient {
        let mut client = self.create_client(mode);
        client.assert_pending();
        client
    }
}

pub struct ManualClient {
    service: BoxService<MockRequest, (), BoxError>,
    task: Spawn<()>,
}

impl ManualClient {
    pub fn poll_ready(&mut self) -> Poll<Result<(), BoxError>> {
        self.task.enter(|cx, _| self.service.poll_ready(cx))
    }

    pub fn is_woken(&self) -> bool {
        self.task.is_woken()
    }

    pub fn start_call(&mut self, request: MockRequest) -> BoxFuture<'static, Result<(), BoxError>> {
        self.service.call(request)
    }

    /// Makes a call that must complete at its first poll.
    #[track_caller]
    pub fn call(&mut self, request: MockRequest) -> Result<(), BoxError> {
        self.start_call(request)
            .now_or_never()
            .expect("a response at the first poll")
    }

    #[track_caller]
    pub fn assert_pending(&mut self) {
        assert_pending!(self.poll_ready());
        assert!(!self.is_woken(), "the task woke itself and would busy-loop");
    }

    #[track_caller]
    pub fn assert_wakes_ready(&mut self) {
        assert!(self.is_woken(), "the task was not woken");
        assert_ready_ok!(self.poll_ready());
    }

    /// Asserts that `poll_ready` returns `Pending`, wakes the task and then returns `Ready`.
    #[track_caller]
    pub fn assert_yields_once(&mut self) {
        assert_pending!(self.poll_ready());
        self.assert_wakes_ready();
    }
}
