//! The frames that attempts have read from a streamed body.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;

/// A retained `Bytes` keeps its whole allocation alive, so a sender of tiny frames could multiply
/// the memory used. After this many chunks, frames below `MIN_SHARED_FRAME_SIZE` are copied.
const MAX_UNMERGED_CHUNKS: usize = 64;
const MIN_SHARED_FRAME_SIZE: usize = 1024;

#[derive(Default)]
pub(super) struct Recording {
    chunks: Vec<Bytes>,
    /// Copied data that follows `chunks`.
    merged_data: Vec<u8>,
    trailers: Option<HeaderMap>,
    size: usize,
}

impl Recording {
    /// Returns `None` if `frame` would make the data larger than `max_size`.
    pub(super) fn append_frame(mut self, frame: &Frame<Bytes>, max_size: usize) -> Option<Self> {
        let Some(data) = frame.data_ref() else {
            self.trailers = frame.trailers_ref().cloned();
            return Some(self);
        };
        self.size = (self.size.checked_add(data.len())).filter(|&size| size <= max_size)?;
        if self.chunks.len() >= MAX_UNMERGED_CHUNKS && data.len() < MIN_SHARED_FRAME_SIZE {
            self.merged_data.extend_from_slice(data);
        } else {
            self.flush_merged_data();
            self.chunks.push(data.clone());
        }
        Some(self)
    }

    pub(super) fn clone_frames(&mut self) -> VecDeque<Frame<Bytes>> {
        self.flush_merged_data();
        let data_frames = self.chunks.iter().cloned().map(Frame::data);
        let trailers = self.trailers.clone().map(Frame::trailers);
        data_frames.chain(trailers).collect()
    }

    fn flush_merged_data(&mut self) {
        if !self.merged_data.is_empty() {
            self.chunks.push(mem::take(&mut self.merged_data).into());
        }
    }
}
