//! Body replay, with the test in the role of the connection that reads each attempt's body.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::stream;
use http::{Method, Request, Response};
use http_body::{Body, Frame};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_test::{assert_pending, assert_ready, task};
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_breaker::retry::{ReplayBody, RetryLayer, RetrySettings};

use crate::backend::Reply::Status;
use crate::backend::{
    Backend, CONNECT_ERROR, build_streamed_body, build_trailers, collect_content,
};
use crate::{build_layer, build_request};

/// A PUT in progress.
struct Upload {
    attempts: mpsc::UnboundedReceiver<(ReplayBody, oneshot::Sender<u16>)>,
    responder: Option<oneshot::Sender<u16>>,
    call: JoinHandle<Result<Response<()>, BoxError>>,
}

impl Upload {
    fn start<E>(body: BoxBody<Bytes, E>, max_body_size: usize) -> Self
    where
        E: Into<BoxError> + 'static,
    {
        let (sender, attempts) = mpsc::unbounded_channel();
        let backend = service_fn(move |request: Request<ReplayBody>| {
            let (responder, status) = oneshot::channel();
            sender.send((request.into_body(), responder)).unwrap();
            async { Response::builder().status(status.await.unwrap()).body(()) }
        });
        let layer = build_layer(RetrySettings::default().max_body_size(max_body_size));
        let call = layer
            .layer(backend)
            .oneshot(build_request(Method::PUT, body));
        Self {
            attempts,
            responder: None,
            call: tokio::spawn(call),
        }
    }

    async fn receive_body(&mut self) -> ReplayBody {
        let (body, responder) = self.attempts.recv().await.expect("another attempt");
        self.responder = Some(responder);
        body
    }

    fn send_status(&mut self, status: u16) {
        self.responder.take().unwrap().send(status).unwrap();
    }

    async fn assert_final_status(mut self, expected: u16) {
        assert!(self.attempts.recv().await.is_none(), "unexpected attempt");
        assert_eq!(self.call.await.unwrap().unwrap().status(), expected);
    }
}

fn build_abc_body() -> BoxBody<Bytes, Infallible> {
    build_streamed_body(["a", "b", "c"].map(Bytes::from), Some(build_trailers()))
}

async fn read_data(body: &mut ReplayBody) -> Bytes {
    body.frame().await.unwrap().unwrap().into_data().unwrap()
}

#[tokio::test(start_paused = true)]
async fn replay_preserves_size_hint_and_shares_bytes() {
    let data = Bytes::from(vec![7; 1000]);
    let mut upload = Upload::start(Full::new(data.clone()).boxed(), 1000);
    for status in [503, 200] {
        let mut body = upload.receive_body().await;
        assert_eq!(
            (body.size_hint().exact(), body.is_end_stream()),
            (Some(1000), false)
        );
        assert_eq!(read_data(&mut body).await.as_ptr(), data.as_ptr());
        assert_eq!(
            (body.size_hint().exact(), body.is_end_stream()),
            (Some(0), true)
        );
        upload.send_status(status);
    }
    upload.assert_final_status(200).await;
}

#[tokio::test(start_paused = true)]
async fn retry_takes_over_body_from_unfinished_attempt() {
    let mut upload = Upload::start(build_abc_body(), 3);
    let mut first_body = upload.receive_body().await;
    assert_eq!(read_data(&mut first_body).await, "a");
    upload.send_status(503);

    let second_body = upload.receive_body().await;
    let mut first_read = task::spawn(first_body.frame());
    assert_pending!(first_read.poll());
    let content = collect_content(second_body).await.unwrap();
    assert_eq!(content, ("abc".into(), Some(build_trailers())));
    assert!(first_read.is_woken());
    assert!(assert_ready!(first_read.poll()).unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn unfinished_attempt_resumes_when_retry_drops_body_unread() {
    let mut upload = Upload::start(build_abc_body(), 3);
    let first_body = upload.receive_body().await;
    upload.send_status(503);

    let second_body = upload.receive_body().await;
    let mut first_read = task::spawn(collect_content(first_body));
    assert_pending!(first_read.poll());
    drop(second_body);
    assert!(first_read.is_woken());
    assert_eq!(assert_ready!(first_read.poll()).unwrap().0, "abc");
}

#[tokio::test(start_paused = true)]
async fn limit_exceeded_during_backoff_returns_last_response() {
    fastrand::seed(1);
    let mut upload = Upload::start(build_abc_body(), 2);
    let body = upload.receive_body().await;
    upload.send_status(503);
    tokio::task::yield_now().await;
    assert_eq!(collect_content(body).await.unwrap().0, "abc");
    upload.assert_final_status(503).await;
}

#[tokio::test(start_paused = true)]
async fn failed_body_is_not_replayed() {
    let frames = [
        Ok(Frame::data(Bytes::from("a"))),
        Err(io::Error::other("disk")),
    ];
    let mut upload = Upload::start(StreamBody::new(stream::iter(frames)).boxed(), 10);
    let error = collect_content(upload.receive_body().await)
        .await
        .unwrap_err();
    assert!(error.is::<io::Error>());
    upload.send_status(503);
    upload.assert_final_status(503).await;
}

#[tokio::test(start_paused = true)]
async fn earlier_attempt_fails_when_retry_reads_body_error() {
    let frames = [Err::<Frame<Bytes>, _>(io::Error::other("disk"))];
    let mut upload = Upload::start(StreamBody::new(stream::iter(frames)).boxed(), 10);
    let first_body = upload.receive_body().await;
    upload.send_status(503);

    let second_body = upload.receive_body().await;
    collect_content(second_body).await.unwrap_err();
    collect_content(first_body).await.unwrap_err();
}

/// A chunk that holds one reference to a shared counter until its memory is freed.
struct TrackedChunk(Vec<u8>, #[expect(dead_code)] Arc<AtomicUsize>);

impl AsRef<[u8]> for TrackedChunk {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

#[tokio::test(start_paused = true)]
async fn oversized_body_streams_with_bounded_memory_and_no_retry() {
    for (chunk_size, chunk_count) in [(1024, 1000), (1, 70_000)] {
        let tracker = Arc::new(AtomicUsize::new(0));
        let source_tracker = tracker.clone();
        let frames = (0..chunk_count).map(move |_| {
            source_tracker.fetch_add(1, Relaxed);
            let chunk = TrackedChunk(vec![0; chunk_size], source_tracker.clone());
            Ok::<_, Infallible>(Frame::data(Bytes::from_owner(chunk)))
        });
        let mut upload = Upload::start(StreamBody::new(stream::iter(frames)).boxed(), 65_536);
        let mut body = upload.receive_body().await;
        for read_count in 1..=chunk_count {
            assert_eq!(read_data(&mut body).await.len(), chunk_size);
            assert_eq!(
                tracker.load(Relaxed),
                read_count,
                "read ahead of the connection"
            );
            assert!(Arc::strong_count(&tracker) - 2 <= 64);
        }
        assert_eq!(
            Arc::strong_count(&tracker),
            2,
            "chunks retained above the limit"
        );
        upload.send_status(503);
        upload.assert_final_status(503).await;
    }
}

#[tokio::test(start_paused = true)]
async fn final_response_frees_recording_of_unfinished_upload() {
    let data = Bytes::from(vec![7; 10]);
    let mut upload = Upload::start(build_streamed_body([data.clone(), "b".into()], None), 100);
    let mut body = upload.receive_body().await;
    read_data(&mut body).await;
    assert!(!data.is_unique());
    upload.send_status(200);
    upload.assert_final_status(200).await;
    assert!(data.is_unique());
    assert_eq!(read_data(&mut body).await, "b");
}

#[tokio::test(start_paused = true)]
async fn oversized_in_memory_body_is_retried_only_if_unsent() {
    for (size, expected) in [(65_536, 3), (65_537, 2)] {
        let backend = Backend::new([CONNECT_ERROR, Status(503)]);
        let request = build_request(Method::PUT, "x".repeat(size));
        let service = RetryLayer::http().layer(backend.clone());
        service.oneshot(request).await.unwrap();
        assert_eq!(backend.count_attempts(), expected);
    }
}
