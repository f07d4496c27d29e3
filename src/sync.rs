//! The synchronisation primitives of a circuit, which loom replaces under `cfg(loom)`.

use std::sync::{LockResult, PoisonError};

cfg_select! {
    all(test, loom) => {
        pub(crate) use crate::loom_tests::shims::{AtomicU64, Mutex, MutexGuard, OnceLock, get_thread_id};
    }
    _ => {
        use std::cell::Cell;
        use std::sync::atomic::Ordering::Relaxed;
        pub(crate) use std::sync::{Mutex, MutexGuard, OnceLock, atomic::AtomicU64};

        /// Counts from 1 in order of first use, so that threads map to different shards.
        #[inline]
        pub(crate) fn get_thread_id() -> u64 {
            thread_local!(static THREAD_ID: Cell<u64> = const { Cell::new(0) });
            #[cold]
            fn allocate_thread_id() -> u64 {
                static LAST_THREAD_ID: AtomicU64 = AtomicU64::new(0);
                THREAD_ID.set(LAST_THREAD_ID.fetch_add(1, Relaxed) + 1);
                THREAD_ID.get()
            }
            match THREAD_ID.get() {
                0 => allocate_thread_id(),
                thread_id => thread_id,
            }
        }
    }
}

/// A panic in a user's rule, key or service must not disable what shares its lock.
#[inline]
pub(crate) fn ignore_poison<Guard>(result: LockResult<Guard>) -> Guard {
    result.unwrap_or_else(PoisonError::into_inner)
}
