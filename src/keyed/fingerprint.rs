//! The fixed-size value that a map stores in place of a key.
//!
//! A key may be large, and a cloned `HeaderValue` or `Uri` keeps its connection's whole read buffer
//! alive. A fingerprint also compares with no further memory access.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint(u64, u64);

impl Fingerprint {
    pub(super) fn from_id(id: u64) -> Self {
        Self(0, id)
    }
}

/// Its seeds are random and its output is never shown, so a remote party cannot choose a collision.
#[derive(Default)]
pub(super) struct Fingerprinter(RandomState, RandomState);

impl Fingerprinter {
    #[inline]
    pub(super) fn compute_fingerprint(&self, key: &(impl Hash + ?Sized)) -> Fingerprint {
        Fingerprint(self.0.hash_one(key), self.1.hash_one(key))
    }
}
