//! A streamed body that several attempts can read.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tower::BoxError;

use super::source::{Cursor, PolledFrame, Source};
use crate::sync::ignore_poison;

/// Creates one [`ReplayBody`] per attempt.
pub(super) struct ReplayBuffer {
    /// `None` for an empty body, which needs no allocation.
    source: Option<Arc<Mutex<Source>>>,
    size_hint: SizeHint,
}

impl ReplayBuffer {
    #[inline]
    pub(super) fn new<B>(body: B, max_size: usize) -> Self
    where
        B: Body<Error: Into<BoxError>> + Send + 'static,
    {
        let size_hint = body.size_hint();
        let source = (!body.is_end_stream()).then(|| {
            // `copy_to_bytes` copies nothing if the data is already `Bytes`.
            let convert_data = |mut data: B::Data| data.copy_to_bytes(data.remaining());
            let body = body.map_frame(move |frame| frame.map_data(convert_data));
            let body = body.map_err(Into::into).boxed_unsync();
            Arc::new(Mutex::new(Source::new(body, size_hint.lower(), max_size)))
        });
        Self { source, size_hint }
    }

    pub(super) fn get_size(&self) -> Option<u64> {
        let source = self.source.as_deref();
        (source.is_none_or(|source| lock_source(source).is_replayable()))
            .then_some(self.size_hint.lower())
    }

    #[inline]
    pub(super) fn create_reader(&self) -> ReplayBody {
        let Some(shared_source) = &self.source else {
            return ReplayBody::default();
        };
        let mut source = lock_source(shared_source);
        let (cursor, recorded_frames) = source.register_reader();
        ReplayBody {
            reader: (!source.is_finished(&cursor)).then(|| Reader {
                source: shared_source.clone(),
                cursor,
            }),
            recorded_frames,
            size_hint: self.size_hint,
        }
    }
}

/// Frees the recording once no attempt can follow, since an upload can continue for long after.
impl Drop for ReplayBuffer {
    #[inline]
    fn drop(&mut self) {
        if let Some(source) = &self.source {
            lock_source(source).discard_recording();
        }
    }
}

/// The request body of one attempt: the data and trailers of the original body.
///
/// The inner service receives it in place of `Incoming`, `StreamBody`, `BoxBody` and
/// `UnsyncBoxBody`. Other body types are preserved. The default is an empty body.
pub struct ReplayBody {
    recorded_frames: VecDeque<Frame<Bytes>>,
    /// `None` if no frame follows `recorded_frames`.
    reader: Option<Reader>,
    size_hint: SizeHint,
}

struct Reader {
    source: Arc<Mutex<Source>>,
    cursor: Cursor,
}

impl Drop for Reader {
    fn drop(&mut self) {
        lock_source(&self.source).deregister_reader(&self.cursor);
    }
}

impl ReplayBody {
    fn poll_source(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        let Some(reader) = &mut self.reader else {
            return Poll::Ready(None);
        };
        let mut source = lock_source(&reader.source);
        let polled_frame = source.poll_frame(&mut reader.cursor, cx);
        if source.is_finished(&reader.cursor) {
            drop(source);
            self.reader = None;
        }
        polled_frame
    }
}

impl Body for ReplayBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let item = match self.recorded_frames.pop_front() {
            Some(frame) => Some(Ok(frame)),
            None => ready!(self.poll_source(cx)),
        };
        if let Some(Ok(frame)) = &item
            && let Some(data) = frame.data_ref()
        {
            self.size_hint = reduce_size_hint(self.size_hint, data.len() as u64);
        }
        Poll::Ready(item)
    }

    fn is_end_stream(&self) -> bool {
        self.recorded_frames.is_empty() && self.reader.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.size_hint
    }
}

impl Default for ReplayBody {
    #[inline]
    fn default() -> Self {
        Self {
            recorded_frames: VecDeque::new(),
            reader: None,
            size_hint: SizeHint::with_exact(0),
        }
    }
}

impl fmt::Debug for ReplayBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplayBody")
            .field("size_hint", &self.size_hint)
            .finish_non_exhaustive()
    }
}

fn reduce_size_hint(size_hint: SizeHint, byte_count: u64) -> SizeHint {
    let mut reduced = SizeHint::new();
    reduced.set_lower(size_hint.lower().saturating_sub(byte_count));
    if let Some(upper) = size_hint.upper() {
        reduced.set_upper(upper.saturating_sub(byte_count));
    }
    reduced
}

/// Only the original body can panic under the lock, and it does so before any field changes.
fn lock_source(source: &Mutex<Source>) -> MutexGuard<'_, Source> {
    ignore_poison(source.lock())
}
