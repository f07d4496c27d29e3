//! An `Arc` that threads can clone without contending for one reference count.
//!
//! Servers clone a service for each request. The thread that creates the value uses the root shard.
//! When a second thread first clones it, the root allocates a shard for each core. References run
//! from the root to those shards to the value, so the value is freed with its last handle.

use std::num::NonZero;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};
use std::{fmt, hint, iter, thread};

use crate::sync::{OnceLock, get_thread_id};

/// A power of two above the core count, since a runtime's workers are not the only threads.
pub(crate) static SHARD_COUNT: LazyLock<usize> = LazyLock::new(|| {
    let core_count = thread::available_parallelism().map_or(1, NonZero::get);
    (core_count + 1).next_power_of_two().min(64)
});

type Shards<T> = Box<[Arc<Shard<T>>]>;

pub(crate) enum ShardedArc<T> {
    Sharded(Arc<Shard<T>>),
    /// For values that are too many to afford a shard for each core.
    Plain(Arc<T>),
}

/// The alignment separates the reference counts, which are written, from the fields, which are read.
#[repr(align(64))]
pub(crate) struct Shard<T> {
    value: Arc<T>,
    /// Only the root has these: its thread's id, and the shards of the other threads.
    root: Option<(u64, OnceLock<Shards<T>>)>,
}

impl<T> ShardedArc<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        let root = Some((get_thread_id(), OnceLock::new()));
        Self::Sharded(Arc::new(Shard { value, root }))
    }
}

impl<T> Clone for ShardedArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        let shard = match self {
            Self::Sharded(shard) => shard,
            Self::Plain(value) => return Self::Plain(value.clone()),
        };
        Self::Sharded(Arc::clone(match &shard.root {
            Some((thread_id, shards)) if *thread_id != get_thread_id() => {
                let shards = shards.get_or_init(|| allocate_shards(&shard.value));
                &shards[get_thread_id() as usize & (shards.len() - 1)]
            }
            _ => shard,
        }))
    }
}

impl<T> Deref for ShardedArc<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        match self {
            Self::Sharded(shard) => &shard.value,
            Self::Plain(value) => {
                hint::cold_path();
                value
            }
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for ShardedArc<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

#[cold]
fn allocate_shards<T>(value: &Arc<T>) -> Shards<T> {
    let values = iter::repeat_n(value.clone(), *SHARD_COUNT);
    values
        .map(|value| Arc::new(Shard { value, root: None }))
        .collect()
}
