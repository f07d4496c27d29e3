//! Streamed responses under the default rule.

use std::time::Duration;

use tokio::time::advance;
use tower::Layer;
use tower_breaker::{Circuit, CircuitBreakerLayer, Reason, State};

use crate::mock_http::{
    CallResult, HANG, ResponseScript, build_backend, count_results, send_requests,
};
use crate::support::{millis, secs};
use crate::{admit_calls, count_failures_to_open};

const STREAM: ResponseScript = ResponseScript {
    frame_count: 5,
    frame_interval: millis(100),
    ..ResponseScript::SUCCESS
};

#[tokio::test(start_paused = true)]
async fn open_streams_do_not_delay_opening() {
    for interval in [Duration::ZERO, millis(10), secs(1)] {
        for stream_age in [Duration::ZERO, secs(60)] {
            let circuit = Circuit::default();
            let mut streams = admit_calls(&circuit, 10_000);
            streams
                .iter_mut()
                .for_each(|stream| stream.mark_delivering());
            advance(stream_age).await;
            assert_eq!(
                count_failures_to_open(&circuit, interval).await,
                count_failures_to_open(&Circuit::default(), interval).await,
                "interval {interval:?}, stream_age {stream_age:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn streams_that_stall_after_first_frame_open_circuit() {
    for (call_count, interval) in [(50, Duration::ZERO), (50, secs(1)), (600, millis(100))] {
        let layer = CircuitBreakerLayer::http().watch_body();
        let service = layer.layer(build_backend());
        send_requests(&service, STREAM, 200, millis(100)).await;
        let stalled = ResponseScript {
            frame_interval: HANG,
            ..STREAM
        };
        send_requests(&service, stalled, call_count, interval).await;
        let totals = layer.circuit().snapshot().totals;
        assert!(totals.opened > 0, "interval {interval:?}: {totals:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn stream_dropped_while_frames_arrive_is_success() {
    // At 5 s between frames, the reader has waited longer than `min_stall_duration` when it leaves.
    for frame_interval in [millis(700), secs(5)] {
        let layer = CircuitBreakerLayer::http().watch_body();
        let service = layer.layer(build_backend());
        send_requests(&service, STREAM, 200, millis(100)).await;
        let endless = ResponseScript {
            frame_count: u32::MAX,
            frame_interval,
            ..STREAM
        };
        let results = send_requests(&service, endless, 50, secs(1)).await;
        assert_eq!(
            results,
            [CallResult::TimedOut; 50],
            "frame_interval {frame_interval:?}"
        );
        let totals = layer.circuit().snapshot().totals;
        assert_eq!(
            (totals.succeeded, totals.opened),
            (250, 0),
            "frame_interval {frame_interval:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn circuit_stays_open_while_every_stream_breaks_after_first_frame() {
    for warm_up_count in [0, 200] {
        fastrand::seed(1);
        let layer = CircuitBreakerLayer::http().watch_body();
        let (sender, reasons) = std::sync::mpsc::channel();
        layer
            .circuit()
            .on_change(move |transition, _| sender.send(transition.reason).unwrap());
        let service = layer.layer(build_backend());
        send_requests(&service, STREAM, warm_up_count, millis(50)).await;

        let broken = ResponseScript {
            end_delay: secs(2),
            ends_with_error: true,
            ..ResponseScript::SUCCESS
        };
        let results = send_requests(&service, broken, 400, millis(50)).await;
        let reasons: Vec<_> = reasons.try_iter().collect();
        assert!(!reasons.contains(&Reason::Recovered), "{reasons:?}");
        let sent_count = count_results(&results, CallResult::Failed);
        assert!(sent_count < 80, "{sent_count} of 400 sent");

        send_requests(&service, STREAM, 200, millis(50)).await;
        assert_eq!(layer.circuit().state(), State::Closed);
    }
}
