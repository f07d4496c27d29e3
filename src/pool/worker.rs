//! The task of a pool.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use tower::buffer::Buffer;
use tower::{BoxError, Service};

use crate::sync::ignore_poison;

/// The number of requests that may wait for a busy pool before `poll_ready` is `Pending`.
const QUEUE_CAPACITY: usize = 1024;

/// Puts `service` behind a `Buffer`, and spawns its worker.
///
/// tower's worker polls `service` only while it holds a request, so an idle pool would keep removed
/// endpoints and leave discovery's changes queued. This task also polls it when there is none.
pub(super) fn spawn_buffer<S, Req>(service: S) -> Buffer<Req, S::Future>
where
    S: Service<Req, Error = BoxError, Future: Send> + Send + 'static,
    Req: Send + 'static,
{
    let service = Arc::new(Mutex::new(service));
    let (buffer, worker) = Buffer::pair(SharedService(service.clone()), QUEUE_CAPACITY);
    let mut service = SharedService(service);
    tokio::spawn(async move {
        let mut worker = pin!(worker);
        poll_fn(|cx| {
            // The worker polls again before each call, so this result is not needed.
            let _ = service.poll_ready(cx);
            worker.as_mut().poll(cx)
        })
        .await;
    });
    buffer
}

/// Both owners are on one task, so the lock is never contended.
struct SharedService<S>(Arc<Mutex<S>>);

impl<S> SharedService<S> {
    fn lock_service(&self) -> MutexGuard<'_, S> {
        ignore_poison(self.0.lock())
    }
}

impl<S: Service<Req>, Req> Service<Req> for SharedService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.lock_service().poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> S::Future {
        self.lock_service().call(request)
    }
}
