//! Counts the calls that bypass the state machine, in metrics.

use super::observer::{Observer, catch_observer_panic};
use super::sink::CounterHandle;
use super::snapshot::TotalKind;
use crate::sync::{Mutex, ignore_poison};

type Handles = [Option<Box<dyn CounterHandle>>; TotalKind::VALUES.len()];

/// Each thread has its own, so threads contend only for the recorder's counter.
#[derive(Default)]
pub(crate) struct CounterCache(Mutex<Option<Box<Handles>>>);

impl CounterCache {
    /// Returns `false` if the caller must use [`record_uncached`](Self::record_uncached).
    #[inline]
    pub(crate) fn try_record(&self, kind: TotalKind) -> bool {
        let handles = ignore_poison(self.0.lock());
        let handle = (handles.as_deref()).and_then(|handles| handles[kind as usize].as_deref());
        handle.and_then(|handle| catch_observer_panic(|| handle.try_increment())) == Some(true)
    }

    pub(crate) fn record_uncached<C>(&self, kind: TotalKind, observer: &Observer<C>) {
        let handle = observer.record_call(kind);
        ignore_poison(self.0.lock()).get_or_insert_default()[kind as usize] = handle;
    }

    pub(crate) fn clear_handles(&self) {
        *ignore_poison(self.0.lock()) = None;
    }
}
