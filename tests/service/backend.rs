//! An inner service whose result each request scripts, and which asserts Tower's readiness contract.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{future, io, mem};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower::Service;

#[derive(Clone, Copy, Debug)]
pub enum MockRequest {
    Succeed,
    SucceedAfter(Duration),
    Fail,
    Hang,
    PanicInCall,
    PanicInFuture,
}

#[derive(Clone, Copy, Default)]
pub enum Readiness {
    #[default]
    Ready,
    Pending,
    Error,
    Panic,
}

#[derive(Default)]
pub struct MockService {
    shared: Arc<Mutex<Shared>>,
    is_ready: bool,
}

#[derive(Default)]
struct Shared {
    readiness: Readiness,
    wakers: Vec<Waker>,
    poll_count: usize,
    call_count: usize,
}

impl MockService {
    pub fn set_readiness(&self, readiness: Readiness) {
        self.lock_shared().readiness = readiness;
        let wakers = mem::take(&mut self.lock_shared().wakers);
        wakers.into_iter().for_each(Waker::wake);
    }

    pub fn get_poll_count(&self) -> usize {
        self.lock_shared().poll_count
    }

    pub fn get_call_count(&self) -> usize {
        self.lock_shared().call_count
    }

    fn lock_shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap()
    }
}

impl Clone for MockService {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            is_ready: false,
        }
    }
}

impl Service<MockRequest> for MockService {
    type Response = ();
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<()>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.lock_shared().poll_count += 1;
        let readiness = self.lock_shared().readiness;
        self.is_ready = matches!(readiness, Readiness::Ready);
        match readiness {
            Readiness::Ready => Poll::Ready(Ok(())),
            Readiness::Error => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            Readiness::Panic => panic!("the backend's panic"),
            Readiness::Pending => {
                self.lock_shared().wakers.push(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    fn call(&mut self, request: MockRequest) -> Self::Future {
        assert!(
            mem::take(&mut self.is_ready),
            "`call` before `poll_ready` returned `Ready`"
        );
        self.lock_shared().call_count += 1;
        match request {
            MockRequest::Succeed => future::ready(Ok(())).boxed(),
            MockRequest::SucceedAfter(latency) => tokio::time::sleep(latency).map(Ok).boxed(),
            MockRequest::Fail => future::ready(Err(io::ErrorKind::ConnectionReset.into())).boxed(),
            MockRequest::Hang => future::pending().boxed(),
            MockRequest::PanicInCall => panic!("the backend's panic"),
            MockRequest::PanicInFuture => async { panic!("the backend's panic") }.boxed(),
        }
    }
}
