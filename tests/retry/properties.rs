//! Seeded properties of retries and failover.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Method, Request};
use http_body_util::BodyExt;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::retry::{Failover, ReplayBody, RetrySettings};

use crate::backend::Reply::{Headers, ReadinessError, Status};
use crate::backend::{
    Backend, CONNECT_ERROR, RESET_ERROR, Reply, build_streamed_body, build_trailers,
    collect_content,
};
use crate::{build_breaker, build_layer, build_request};

const REPLIES: &[Reply] = &[
    Status(200),
    Status(429),
    Status(500),
    Headers(503, &[("retry-after", "1")]),
    CONNECT_ERROR,
    CONNECT_ERROR,
    RESET_ERROR,
    ReadinessError,
];

fn run_with_paused_clock<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build();
    runtime.unwrap().block_on(future)
}

/// Sends one POST through retries, over failover, over retries and a breaker for each script.
async fn count_deliveries(services: &[(Vec<Reply>, u32, bool)]) -> usize {
    let layer = build_layer(RetrySettings::default());
    let delivery_count = Arc::new(Mutex::new(0));
    let services = services.iter().map(|(script, failure_count, is_open)| {
        let delivery_count = delivery_count.clone();
        let backend = Backend::new(script.clone());
        let backend = ServiceExt::<Request<()>>::map_future(
            backend,
            move |future: std::future::Ready<std::io::Result<_>>| {
                let result = future.into_inner();
                let is_unsent =
                    matches!(&result, Err(e) if e.kind() == std::io::ErrorKind::ConnectionRefused);
                *delivery_count.lock().unwrap() += usize::from(!is_unsent);
                std::future::ready(result)
            },
        );
        let breaker = build_breaker(*failure_count);
        if *is_open {
            breaker.circuit().trip();
        }
        layer.layer(breaker.layer(backend))
    });
    let service = layer.layer(Failover::http(services));
    let _ = service.oneshot(build_request(Method::POST, ())).await;
    *delivery_count.lock().unwrap()
}

/// Each of the first attempts reads a number of frames and fails. Returns what each attempt read,
/// and the trailers of the last one if that read the whole body.
async fn replay_body(
    body: impl http_body::Body<Data = Bytes, Error = std::convert::Infallible> + Send + Sync + 'static,
    max_body_size: usize,
    read_counts: Vec<usize>,
) -> Vec<crate::backend::BodyContent> {
    let contents = Arc::new(Mutex::new(Vec::new()));
    let recorded_contents = contents.clone();
    // Like a connection, this keeps the bodies of failed attempts alive.
    let unfinished_bodies = Arc::new(Mutex::new(Vec::new()));
    let backend = service_fn(move |request: Request<ReplayBody>| {
        let (contents, unfinished_bodies) = (recorded_contents.clone(), unfinished_bodies.clone());
        let read_count = read_counts.get(contents.lock().unwrap().len()).copied();
        let mut body = request.into_body();
        async move {
            let (status, content) = match read_count {
                Some(read_count) => {
                    let mut data = Vec::new();
                    for _ in 0..read_count {
                        let frame = body.frame().await.transpose().unwrap();
                        data.extend(
                            frame
                                .and_then(|frame| frame.into_data().ok())
                                .unwrap_or_default(),
                        );
                    }
                    unfinished_bodies.lock().unwrap().push(body);
                    (503, (data.into(), None))
                }
                None => (200, collect_content(body).await.unwrap()),
            };
            contents.lock().unwrap().push(content);
            http::Response::builder().status(status).body(())
        }
    });
    let settings = RetrySettings::default().max_attempts(9);
    let service = build_layer(settings.max_body_size(max_body_size)).layer(backend);
    service
        .oneshot(build_request(Method::PUT, body.boxed()))
        .await
        .unwrap();
    contents.lock().unwrap().clone()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn non_idempotent_request_is_delivered_at_most_once(
        services in prop::collection::vec(
            (prop::collection::vec(select(REPLIES), 0..8), 1..5_u32, prop::bool::weighted(0.2)),
            1..4,
        ),
    ) {
        prop_assert!(run_with_paused_clock(count_deliveries(&services)) <= 1);
    }

    #[test]
    fn replayed_body_is_identical_for_any_chunking_and_limit(
        chunk_sizes in prop::collection::vec(prop_oneof![9 => 0..20_usize, 1 => 1000..1100_usize], 0..150),
        has_trailers: bool,
        max_body_size in prop_oneof![0..50_usize, 0..30_000_usize],
        read_counts in prop::collection::vec(0..160_usize, 1..4),
    ) {
        let mut rng = fastrand::Rng::with_seed(1);
        let chunks: Vec<Bytes> = (chunk_sizes.iter())
            .map(|&size| (0..size).map(|_| rng.u8(..)).collect())
            .collect();
        let (data, trailers) = (Bytes::from(chunks.concat()), has_trailers.then(build_trailers));
        let body = build_streamed_body(chunks, trailers.clone());
        let contents = run_with_paused_clock(replay_body(body, max_body_size, read_counts.clone()));

        prop_assert!(contents.iter().all(|content| data.starts_with(&content.0)));
        let failed_attempts = &contents[..read_counts.len().min(contents.len())];
        match failed_attempts.iter().position(|content| content.0.len() > max_body_size) {
            Some(index) => prop_assert_eq!(contents.len(), index + 1),
            None => prop_assert_eq!(contents.get(read_counts.len()), Some(&(data, trailers))),
        }
    }
}
