//! Callers that cancel a few of their calls, and count the results independently of any circuit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_breaker::CircuitOpen;

use crate::support::{millis, secs};
use crate::wait_until;

pub type Stack = BoxCloneSyncService<Request<String>, Response<Incoming>, BoxError>;

pub const CALL_TIMEOUT: Duration = millis(400);
const CALLER_COUNT: usize = 32;
const CANCELLATION_RATIO: f64 = 0.02;

#[derive(Debug, Default)]
pub struct ObservedCounts {
    pub started: AtomicU64,
    /// Requests that passed the breaker.
    pub sent: AtomicU64,
    pub succeeded: AtomicU64,
    pub failed: AtomicU64,
    pub cancelled: AtomicU64,
    pub refused: AtomicU64,
}

/// Counts the requests of one call that passed the breaker.
#[derive(Clone, Default)]
struct AttemptCount(Arc<AtomicU64>);

/// The service behind a breaker, which sends each request to `address`.
pub fn build_transport(
    address: SocketAddr,
    call_timeout: Duration,
    counts: Arc<ObservedCounts>,
) -> Stack {
    let uri: http::Uri = format!("http://{address}/").parse().unwrap();
    let transport = ServiceBuilder::new()
        .timeout(call_timeout)
        .map_request(move |mut request: Request<String>| {
            counts.sent.fetch_add(1, SeqCst);
            request
                .extensions()
                .get::<AttemptCount>()
                .unwrap()
                .0
                .fetch_add(1, SeqCst);
            *request.uri_mut() = uri.clone();
            request
        })
        .service(Client::builder(TokioExecutor::new()).build_http());
    Stack::new(transport)
}

impl ObservedCounts {
    pub async fn send_call(self: Arc<Self>, mut stack: Stack) {
        let (id, attempt_count) = (self.started.fetch_add(1, SeqCst), AttemptCount::default());
        let request = Request::get("/")
            .header("id", id)
            .extension(attempt_count.clone());
        let call = stack
            .ready()
            .await
            .unwrap()
            .call(request.body(String::new()).unwrap());

        let mut random = fastrand::Rng::with_seed(id);
        let result = if random.f64() >= CANCELLATION_RATIO {
            Some(call.await)
        } else if random.bool() {
            timeout(millis(random.u64(..2)), call).await.ok()
        } else {
            drop(call);
            None
        };

        let is_refusal = |error: &BoxError| CircuitOpen::find(&**error).is_some();
        let was_sent = attempt_count.0.load(SeqCst) > 0;
        let counter = match (was_sent, result) {
            (true, Some(Ok(response))) => {
                assert_eq!(response.headers()["id"], id.to_string());
                &self.succeeded
            }
            (true, Some(Err(error))) if !is_refusal(&error) => &self.failed,
            (true, None) => &self.cancelled,
            (false, result)
                if result
                    .iter()
                    .all(|result| result.as_ref().is_err_and(is_refusal)) =>
            {
                sleep(millis(20)).await;
                &self.refused
            }
            (was_sent, result) => panic!("`was_sent` is {was_sent}, but the result is {result:?}"),
        };
        counter.fetch_add(1, SeqCst);
    }

    /// Returns once `success_count` more calls have succeeded and `is_closed` holds.
    pub async fn wait_for_successes(&self, success_count: u64, is_closed: impl Fn() -> bool) {
        let target_count = self.succeeded.load(SeqCst) + success_count;
        let has_recovered = || self.succeeded.load(SeqCst) >= target_count && is_closed();
        wait_until("healthy servers get their traffic", has_recovered).await;
    }
}

pub struct Callers {
    tasks: JoinSet<()>,
    is_stopping: Arc<AtomicBool>,
}

impl Callers {
    /// Spreads the callers over `stacks`.
    pub fn spawn_tasks(stacks: &[Stack], counts: &Arc<ObservedCounts>) -> Self {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let run_caller = |stack: &Stack| {
            let (stack, counts, is_stopping) = (stack.clone(), counts.clone(), is_stopping.clone());
            async move {
                while !is_stopping.load(SeqCst) {
                    counts.clone().send_call(stack.clone()).await;
                }
            }
        };
        let tasks = stacks
            .iter()
            .cycle()
            .take(CALLER_COUNT)
            .map(run_caller)
            .collect();
        Self { tasks, is_stopping }
    }

    pub async fn stop_tasks(self) {
        self.is_stopping.store(true, SeqCst);
        timeout(secs(60), self.tasks.join_all())
            .await
            .expect("every call completes");
    }
}
