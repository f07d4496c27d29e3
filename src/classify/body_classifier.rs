//! Classifies a response body by its frames and its end, for each protocol.

use std::io::IoSlice;

use http::HeaderMap;
use hyper::body::Buf;

#[cfg(feature = "tonic")]
use super::grpc_status::GrpcOverrides;
#[cfg(feature = "tonic")]
use super::grpc_web::{Trailers, TrailersReader};
use super::{Classification, ErrorRef};
use crate::outcome::Outcome;

pub(super) type FrameFn = dyn FnMut(&[u8]) -> Option<Outcome> + Send + Sync;

/// The number of slices of one non-contiguous frame that are inspected.
const MAX_SLICES_PER_FRAME: usize = 16;

pub(super) enum BodyClassifier {
    Http,
    HttpFrames(Box<FrameFn>),
    #[cfg(feature = "tonic")]
    Grpc(GrpcOverrides),
    #[cfg(feature = "tonic")]
    GrpcWeb(GrpcOverrides, Box<TrailersReader>),
}

impl BodyClassifier {
    /// Returns a classification if `data` determines the outcome of the call.
    #[inline]
    pub(super) fn classify_data(&mut self, data: &impl Buf) -> Option<Classification> {
        match self {
            Self::Http => None,
            Self::HttpFrames(classify) => find_in_slices(data, classify).map(Classification::new),
            #[cfg(feature = "tonic")]
            Self::Grpc(_) => None,
            #[cfg(feature = "tonic")]
            Self::GrpcWeb(overrides, reader) => Some(
                match find_in_slices(data, |slice| reader.read_chunk(slice))? {
                    Trailers::Parsed(trailers) => overrides.classify_trailers(Some(&trailers)),
                    Trailers::Unreadable => Classification::new(Outcome::Success),
                },
            ),
        }
    }

    /// Classifies a body that ended with optional trailers, or with an error.
    pub(super) fn classify_end(
        &self,
        end: Result<Option<&HeaderMap>, ErrorRef<'_>>,
    ) -> Classification {
        match self {
            Self::Http | Self::HttpFrames(_) => match end {
                Ok(_) => Classification::new(Outcome::Success),
                Err(error) => error.classify_as(error.outcome()),
            },
            #[cfg(feature = "tonic")]
            Self::Grpc(overrides) | Self::GrpcWeb(overrides, _) => match end {
                Ok(trailers) => overrides.classify_trailers(trailers),
                Err(error) => overrides.classify_error(error),
            },
        }
    }
}

fn find_in_slices<T>(data: &impl Buf, mut inspect: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
    let mut slices = [IoSlice::new(&[]); MAX_SLICES_PER_FRAME];
    let slice_count = data.chunks_vectored(&mut slices);
    slices[..slice_count]
        .iter()
        .find_map(|slice| inspect(slice))
}
