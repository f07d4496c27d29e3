//! Streaming calls of all three kinds.

use futures_util::{StreamExt, TryStreamExt, stream};
use http::uri::PathAndQuery;
use tonic::client::Grpc;
use tonic::{Code, Request, Status, Streaming};
use tonic_health::pb::health_client::HealthClient;
use tonic_prost::ProstCodec;
use tower_breaker::{Circuit, DroppedCalls, State};

use super::{
    BreakerChannel, Reply, Script, build_endpoint, build_failure_script, build_script,
    connect_client, start_scripted_server, wrap_channel,
};
use crate::RecordedOutcome::{Failed, Succeeded};
use crate::backend::serve_interrupted_body;
use crate::support::millis;
use crate::{build_single_failure_settings, list_recorded_outcomes, run_with_timeout};

const PATH: PathAndQuery = PathAndQuery::from_static("/test.Scripts/Play");

#[derive(Clone, Copy, Debug)]
enum StreamingKind {
    Server,
    Client,
    Bidirectional,
}

/// Makes one call, and reads it to the end.
async fn run_call(kind: StreamingKind, channel: BreakerChannel, steps: &str) -> Result<(), Status> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.unwrap();
    let codec = ProstCodec::<Script, Reply>::default();
    let single_request = Request::new(build_script(steps));
    let streaming_request = Request::new(stream::iter(
        steps.split(' ').map(build_script).collect::<Vec<_>>(),
    ));
    let replies = match kind {
        StreamingKind::Client => {
            return grpc
                .client_streaming(streaming_request, PATH, codec)
                .await
                .map(drop);
        }
        StreamingKind::Server => grpc.server_streaming(single_request, PATH, codec).await?,
        StreamingKind::Bidirectional => grpc.streaming(streaming_request, PATH, codec).await?,
    };
    replies.into_inner().try_for_each(async |_| Ok(())).await
}

/// Starts a stream, and reads its first message.
async fn start_stream(client: &mut HealthClient<BreakerChannel>, steps: &str) -> Streaming<Reply> {
    let mut replies = run_with_timeout(client.watch(build_script(steps)))
        .await
        .unwrap()
        .into_inner();
    run_with_timeout(replies.message()).await.unwrap().unwrap();
    replies
}

#[tokio::test]
async fn every_streaming_kind_records_final_status_once() {
    let server = start_scripted_server().await;
    for kind in [
        StreamingKind::Server,
        StreamingKind::Client,
        StreamingKind::Bidirectional,
    ] {
        for (steps, code, outcome) in [
            ("reply reply", None, Succeeded),
            ("14", Some(Code::Unavailable), Failed),
            ("reply 14", Some(Code::Unavailable), Failed),
            ("reply 5", Some(Code::NotFound), Succeeded),
        ] {
            let circuit = Circuit::default();
            let result = run_call(kind, wrap_channel(&server, &circuit), steps).await;
            assert_eq!(result.err().map(|status| status.code()), code);
            assert_eq!(
                list_recorded_outcomes(&circuit),
                [outcome],
                "{kind:?} {steps}"
            );
        }
    }
}

#[tokio::test]
async fn every_streaming_kind_is_refused_as_unavailable() {
    let (server, circuit) = (start_scripted_server().await, Circuit::default());
    circuit.force_open();
    for kind in [
        StreamingKind::Server,
        StreamingKind::Client,
        StreamingKind::Bidirectional,
    ] {
        let status = run_call(kind, wrap_channel(&server, &circuit), "reply")
            .await
            .unwrap_err();
        assert_eq!(status.code(), Code::Unavailable);
    }
}

#[tokio::test]
async fn status_in_head_is_recorded_without_polling_body() {
    let (mut client, circuit) = connect_client(&start_scripted_server().await);
    client
        .watch(build_failure_script(Code::Unavailable))
        .await
        .unwrap_err();
    assert_eq!(list_recorded_outcomes(&circuit), [Failed]);
}

#[tokio::test]
async fn stream_error_after_message_is_failure() {
    let (url, interrupt) = serve_interrupted_body(b"\0\0\0\0\0").await;
    let (mut client, circuit) = connect_client(&build_endpoint(url));
    let mut replies = start_stream(&mut client, "").await;
    interrupt.notify_one();
    assert_eq!(replies.message().await.unwrap_err().code(), Code::Internal);
    assert_eq!(list_recorded_outcomes(&circuit), [Failed]);
}

#[tokio::test]
async fn stream_larger_than_window_starts_immediately_and_succeeds_when_dropped() {
    let (mut client, circuit) = connect_client(
        &start_scripted_server()
            .await
            .initial_stream_window_size(1024),
    );
    let replies = start_stream(&mut client, "repeat").await;
    assert_eq!(list_recorded_outcomes(&circuit), []);
    assert_eq!(run_with_timeout(replies.take(1000).count()).await, 1000);
    assert_eq!(list_recorded_outcomes(&circuit), [Succeeded]);
}

#[tokio::test]
async fn stream_cancelled_after_message_is_success() {
    let circuit = build_single_failure_settings()
        .dropped_calls(DroppedCalls::Fail)
        .build()
        .unwrap();
    let channel = wrap_channel(&start_scripted_server().await, &circuit);
    let status = run_call(StreamingKind::Bidirectional, channel, "reply 1")
        .await
        .unwrap_err();
    assert_eq!(status.code(), Code::Cancelled);
    assert_eq!(
        (list_recorded_outcomes(&circuit), circuit.state()),
        (vec![Succeeded], State::Closed)
    );
}

#[tokio::test]
async fn long_streaming_probes_close_circuit_while_running() {
    let (mut client, circuit) = connect_client(&start_scripted_server().await);
    circuit.force_open();
    circuit.release();
    let mut streams = Vec::new();
    for _ in 0..5 {
        streams.push(start_stream(&mut client, "reply hang").await);
    }
    run_with_timeout(async {
        while circuit.state() != State::Closed {
            tokio::time::sleep(millis(20)).await;
        }
    })
    .await;
    assert_eq!(circuit.snapshot().in_flight, 5);
}

#[tokio::test]
async fn probe_failing_in_trailers_reopens_circuit() {
    let circuit = build_single_failure_settings()
        .successes_to_close(2)
        .build()
        .unwrap();
    circuit.force_open();
    circuit.release();
    run_call(
        StreamingKind::Server,
        wrap_channel(&start_scripted_server().await, &circuit),
        "reply 14",
    )
    .await
    .unwrap_err();
    assert_eq!(circuit.state(), State::Open);
}
