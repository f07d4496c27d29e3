//! A response body that records the outcome of its call when it ends.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::BoxError;

use super::body_classifier::BodyClassifier;
use super::{Classification, ErrorRef};
use crate::circuit::Permit;
use crate::latency::ResponseProgress;
use crate::outcome::Completion;
use crate::time::Timestamp;

type PolledFrame<B> = Poll<Option<Result<Frame<<B as Body>::Data>, BoxError>>>;

pin_project! {
    /// A response body that reports to the circuit how it ends. It forwards each frame immediately.
    ///
    /// Dropping it is a success, unless its reader was waiting for the first frame, or had waited
    /// unusually long for a later one: that is a [dropped call](crate::DroppedCalls).
    #[derive(Default)]
    pub struct WatchedBody<B> {
        #[pin]
        inner: B,
        // `None` once the outcome is recorded.
        tracker: Option<BodyTracker>,
    }
}

struct BodyTracker {
    permit: Permit,
    classifier: BodyClassifier,
    /// Whether a data frame has arrived.
    is_streaming: bool,
    /// Whether the last poll returned `Pending`.
    is_reader_waiting: bool,
    /// When the current wait began, for a timed call that is streaming.
    idle_since: Option<Timestamp>,
    /// The longest wait that ended in a frame.
    max_frame_interval: Duration,
}

impl<B> WatchedBody<B> {
    pub(crate) fn new_untracked(inner: B) -> Self {
        Self {
            inner,
            tracker: None,
        }
    }
}

impl<B: Body> WatchedBody<B> {
    #[inline(always)]
    pub(super) fn new(inner: B, permit: Option<Permit>, classifier: BodyClassifier) -> Self {
        let tracker = permit.and_then(|mut permit| {
            // A body that is already at its end is never polled.
            if inner.is_end_stream() {
                classifier.classify_end(Ok(None)).record(permit);
                return None;
            }
            permit.ignore_owner_panics();
            permit.record_progress(ResponseProgress::HeadersReceived);
            Some(BodyTracker {
                permit,
                classifier,
                is_streaming: false,
                is_reader_waiting: false,
                idle_since: None,
                max_frame_interval: Duration::ZERO,
            })
        });
        Self { inner, tracker }
    }
}

impl BodyTracker {
    /// Returns a classification if `polled` determines the outcome of the call.
    fn track_poll<B: Body>(&mut self, polled: &PolledFrame<B>, body: &B) -> Option<Classification> {
        let end_of_stream = match polled {
            Poll::Pending => {
                self.is_reader_waiting = true;
                if self.is_streaming && self.permit.is_timed() {
                    self.idle_since.get_or_insert_with(Timestamp::now);
                }
                return None;
            }
            Poll::Ready(Some(Ok(frame))) => {
                if let Some(data) = frame.data_ref() {
                    let classification = self.classifier.classify_data(data);
                    if classification.is_some() {
                        return classification;
                    }
                    if !body.is_end_stream() {
                        self.track_data_frame();
                        return None;
                    }
                }
                Ok(frame.trailers_ref())
            }
            Poll::Ready(Some(Err(error))) => Err(ErrorRef::new(&**error)),
            Poll::Ready(None) => Ok(None),
        };
        Some(self.classifier.classify_end(end_of_stream))
    }

    fn track_data_frame(&mut self) {
        self.is_reader_waiting = false;
        if let Some(idle_since) = self.idle_since.take() {
            self.max_frame_interval = self.max_frame_interval.max(idle_since.elapsed());
        }
        if !self.is_streaming {
            self.is_streaming = true;
            self.permit.mark_delivering();
        }
    }
}

impl Drop for BodyTracker {
    fn drop(&mut self) {
        if let Some(idle_since) = self.idle_since {
            // A wait like the stream's earlier ones is no sign of a stall.
            let excess = idle_since
                .elapsed()
                .saturating_sub(self.max_frame_interval * 2);
            self.permit.complete_call(Completion::StreamDropped(excess));
        } else if !self.is_reader_waiting {
            // hyper drops a body after its last byte, and callers may need only the head.
            self.permit.complete_call(Completion::Success);
        }
    }
}

impl<B> Body for WatchedBody<B>
where
    B: Body,
    B::Error: Into<BoxError>,
{
    type Data = B::Data;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame<B> {
        let mut this = self.project();
        let mut poll_inner = || this.inner.as_mut().poll_frame(cx).map_err(Into::into);
        let Some(tracker) = this.tracker else {
            return poll_inner();
        };
        let polled = tracker.permit.run_with_panic_guard(poll_inner);
        if let Some(classification) = tracker.track_poll(&polled, &*this.inner) {
            classification.record(tracker.permit.take_permit());
            *this.tracker = None;
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl<B: fmt::Debug> fmt::Debug for WatchedBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatchedBody")
            .field("inner", &self.inner)
            .finish_non_exhaustive()
    }
}
