//! The primitives that `src/sync.rs` uses under `cfg(loom)`.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Release};

pub(crate) use loom::sync::atomic::AtomicU64;
pub(crate) use loom::sync::{Mutex, MutexGuard};

/// A multiple of every stripe count, so that threads share a stripe on any machine.
const THREAD_ID_STEP: u64 = 64;

/// A `OnceLock` whose races loom can explore.
pub(crate) struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    is_initialized: loom::sync::atomic::AtomicBool,
    init_lock: Mutex<()>,
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self {
            value: std::sync::OnceLock::new(),
            is_initialized: false.into(),
            init_lock: Mutex::new(()),
        }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.is_initialized
            .load(Acquire)
            .then(|| self.value.get())?
    }

    pub(crate) fn get_or_init(&self, create_value: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let _init_guard = self.init_lock.lock().unwrap();
            let value = self.value.get_or_init(create_value);
            self.is_initialized.store(true, Release);
            value
        })
    }
}

std::thread_local! {
    /// All threads of a model run on one OS thread. A process-wide counter would make replays differ.
    pub(super) static LAST_THREAD_ID: Cell<u64> = const { Cell::new(0) };
}

pub(crate) fn get_thread_id() -> u64 {
    loom::thread_local!(static THREAD_ID: u64 = {
        LAST_THREAD_ID.set(LAST_THREAD_ID.get() + THREAD_ID_STEP);
        LAST_THREAD_ID.get()
    });
    THREAD_ID.with(|thread_id| *thread_id)
}
