//! Reads the trailers that gRPC-Web encodes as the last frame of the response body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};

/// One byte of flags, and the length as a big-endian `u32`.
const FRAME_HEADER_BYTES: usize = 5;
const TRAILERS_FLAG: u8 = 0x80;
const MAX_TRAILERS_BYTES: usize = 64 << 10;

pub(super) enum Trailers {
    Parsed(HeaderMap),
    /// Compressed, or longer than `MAX_TRAILERS_BYTES`.
    Unreadable,
}

/// An incremental parser that skips messages and buffers only the trailers.
#[derive(Default)]
pub(super) struct TrailersReader {
    /// For a base64 body, the characters after the last complete group of four.
    base64_remainder: Option<Vec<u8>>,
    /// The current frame's header, followed by its payload if that holds the trailers.
    frame: Vec<u8>,
    message_bytes_left: usize,
}

impl TrailersReader {
    pub(super) fn new_base64() -> Self {
        Self {
            base64_remainder: Some(Vec::new()),
            ..Self::default()
        }
    }

    /// Consumes the next `chunk` of the body. Returns the trailers once they are complete.
    pub(super) fn read_chunk(&mut self, chunk: &[u8]) -> Option<Trailers> {
        let Some(remainder) = &mut self.base64_remainder else {
            return self.read_decoded(chunk);
        };
        let text = [remainder, chunk].concat();
        let (groups, incomplete_group) = text.as_chunks::<4>();
        *remainder = incomplete_group.to_vec();
        // The server pads each write, so padding also occurs inside the body.
        (groups.split_inclusive(|group| group.ends_with(b"=")))
            .find_map(|groups| self.read_decoded(&STANDARD.decode(groups.as_flattened()).ok()?))
    }

    fn read_decoded(&mut self, mut bytes: &[u8]) -> Option<Trailers> {
        loop {
            let mut buffered_length = FRAME_HEADER_BYTES;
            if let Some((&[flags, a, b, c, d], payload)) = self.frame.split_first_chunk() {
                let payload_length = u32::from_be_bytes([a, b, c, d]) as usize;
                if flags & TRAILERS_FLAG == 0 {
                    self.message_bytes_left = payload_length;
                    self.frame.clear();
                } else if flags != TRAILERS_FLAG || payload_length > MAX_TRAILERS_BYTES {
                    return Some(Trailers::Unreadable);
                } else if payload.len() == payload_length {
                    return Some(Trailers::Parsed(parse_trailers(payload)));
                } else {
                    buffered_length += payload_length;
                }
            }
            self.message_bytes_left -= take_prefix(&mut bytes, self.message_bytes_left).len();
            if bytes.is_empty() {
                return None;
            }
            let missing_length = buffered_length - self.frame.len();
            self.frame.extend(take_prefix(&mut bytes, missing_length));
        }
    }
}

fn take_prefix<'a>(bytes: &mut &'a [u8], max_length: usize) -> &'a [u8] {
    let prefix;
    (prefix, *bytes) = bytes.split_at(max_length.min(bytes.len()));
    prefix
}

/// Parses `name: value` lines, and skips malformed ones.
fn parse_trailers(payload: &[u8]) -> HeaderMap {
    let parse_line = |line: &[u8]| {
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let name = HeaderName::from_bytes(parts.next()?).ok()?;
        let value = HeaderValue::from_bytes(parts.next()?.trim_ascii()).ok()?;
        Some((name, value))
    };
    let mut trailers = HeaderMap::new();
    for (name, value) in payload.split(|&byte| byte == b'\n').filter_map(parse_line) {
        // This fails only at the map's maximum size.
        let _ = trailers.try_append(name, value);
    }
    trailers
}
