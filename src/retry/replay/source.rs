//! The original body, shared by the readers of all attempts.
//!
//! An earlier attempt can still be uploading when the next one starts. Only the newest live reader
//! polls the body. An older one waits, and fails once it has missed a frame, so no attempt sends a
//! body with a gap. It resumes if the newer attempt is refused, which keeps its response readable.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use tower::BoxError;

use super::recording::Recording;

pub(super) type PolledFrame = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

pub(super) struct Source {
    /// `None` after the end of the stream.
    body: Option<UnsyncBoxBody<Bytes, BoxError>>,
    /// `None` once the data exceeds `max_size`, the body fails, or no attempt can follow.
    recording: Option<Recording>,
    max_size: usize,
    /// The number of frames and errors read from `body`.
    position: u64,
    reader_count: usize,
    newest_live_reader: Option<usize>,
    pending_readers: Vec<(usize, Waker)>,
}

/// One reader's identity and progress.
pub(super) struct Cursor {
    reader_id: usize,
    position: u64,
}

impl Source {
    pub(super) fn new(
        body: UnsyncBoxBody<Bytes, BoxError>,
        min_size: u64,
        max_size: usize,
    ) -> Self {
        Self {
            recording: (min_size <= max_size as u64).then(Recording::default),
            body: Some(body),
            max_size,
            position: 0,
            reader_count: 0,
            newest_live_reader: None,
            pending_readers: Vec::new(),
        }
    }

    pub(super) fn is_replayable(&self) -> bool {
        self.recording.is_some() || self.position == 0
    }

    pub(super) fn is_finished(&self, cursor: &Cursor) -> bool {
        self.body.is_none() && cursor.position == self.position
    }

    pub(super) fn discard_recording(&mut self) {
        self.recording = None;
    }

    /// Returns the new reader's cursor, and the frames that precede it.
    pub(super) fn register_reader(&mut self) -> (Cursor, VecDeque<Frame<Bytes>>) {
        self.reader_count += 1;
        let reader_id = self.reader_count;
        self.newest_live_reader = Some(reader_id);
        let (position, frames) = match &mut self.recording {
            Some(recording) => (self.position, recording.clone_frames()),
            // This reader fails unless no frame has been read.
            None => (0, VecDeque::new()),
        };
        (
            Cursor {
                reader_id,
                position,
            },
            frames,
        )
    }

    pub(super) fn deregister_reader(&mut self, cursor: &Cursor) {
        self.newest_live_reader
            .take_if(|id| *id == cursor.reader_id);
        self.wake_other_readers(cursor);
    }

    pub(super) fn poll_frame(&mut self, cursor: &mut Cursor, cx: &mut Context<'_>) -> PolledFrame {
        if cursor.position != self.position {
            let message = "the request body failed, or a later attempt has consumed it";
            return Poll::Ready(Some(Err(message.into())));
        }
        let Some(body) = &mut self.body else {
            return Poll::Ready(None);
        };
        if (self.newest_live_reader).is_none_or(|id| id == cursor.reader_id)
            && let Poll::Ready(item) = Pin::new(&mut *body).poll_frame(cx)
        {
            match &item {
                Some(Ok(frame)) => {
                    if frame.is_trailers() || body.is_end_stream() {
                        self.body = None;
                    }
                    self.recording = (self.recording.take())
                        .and_then(|recording| recording.append_frame(frame, self.max_size));
                    self.position += 1;
                    cursor.position += 1;
                }
                Some(Err(_)) => {
                    self.recording = None;
                    self.position += 1;
                }
                None => self.body = None,
            }
            self.wake_other_readers(cursor);
            return Poll::Ready(item);
        }
        self.pending_readers
            .retain(|(id, _)| *id != cursor.reader_id);
        self.pending_readers
            .push((cursor.reader_id, cx.waker().clone()));
        Poll::Pending
    }

    fn wake_other_readers(&mut self, cursor: &Cursor) {
        for (reader_id, waker) in self.pending_readers.drain(..) {
            if reader_id != cursor.reader_id {
                waker.wake();
            }
        }
    }
}
