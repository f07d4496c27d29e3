//! The timed calls, in admission order.
//!
//! Calls in flight and recent failures have an entry each. A success is soon reduced to a count on
//! the next entry, so a healthy circuit's log is nearly empty.

use std::collections::{VecDeque, vec_deque};
use std::mem;
use std::time::Duration;

use crate::outcome::Outcome;
use crate::time::Timestamp;

/// Calls admitted within this time, with no completion between them, form a batch.
const BATCH_DURATION: Duration = Duration::from_millis(10);
/// A failure is kept for this many later successes and failures.
const RETENTION_COUNT: u32 = 256;
const MIN_CAPACITY: usize = 2;

/// How much of its response a call has received.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum ResponseProgress {
    AwaitingHeaders,
    /// Both an idle subscription and a backend that hangs after the head stay here.
    HeadersReceived,
    Streaming,
    Complete,
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) sequence: u64,
    pub(crate) started_at: Timestamp,
    /// The successes between the previous entry and this one.
    pub(crate) preceding_success_count: u32,
    pub(crate) batch_size: u16,
    pub(crate) progress: ResponseProgress,
    /// `None` while in flight, unless the call has already counted as a failure by being slow.
    pub(crate) outcome: Option<Outcome>,
    pub(crate) is_slow: bool,
    /// The call was evidence of a stall, which its success would refute.
    pub(crate) is_stalled: bool,
    completion_index: u32,
}

impl Sample {
    pub(crate) fn is_awaiting_response(&self) -> bool {
        self.progress < ResponseProgress::Streaming
    }
}

#[derive(Default)]
pub(crate) struct CallLog {
    samples: VecDeque<Sample>,
    next_sequence: u64,
    completion_count: u32,
    compaction_length: u32,
    open_batch_size: u16,
}

impl CallLog {
    pub(crate) fn get_next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// Appends a call in flight and returns its sequence number.
    #[inline]
    pub(crate) fn insert_call(&mut self, now: Timestamp) -> u64 {
        let batch_start = self.samples.len() - usize::from(self.open_batch_size);
        let is_batch_over = |first: &Sample| now > first.started_at + BATCH_DURATION;
        if self.open_batch_size == u16::MAX
            || self.samples.get(batch_start).is_some_and(is_batch_over)
        {
            self.close_batch();
        }
        let preceding_success_count = match self.samples.len() >= self.compaction_length as usize {
            true => self.compact_samples(),
            false => 0,
        };
        self.samples.push_back(Sample {
            sequence: self.next_sequence,
            started_at: now,
            preceding_success_count,
            batch_size: 0,
            progress: ResponseProgress::AwaitingHeaders,
            outcome: None,
            is_slow: false,
            is_stalled: false,
            completion_index: 0,
        });
        self.open_batch_size += 1;
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    /// Appends a failure that was not timed, as if it had been admitted `now`.
    pub(crate) fn insert_failure(&mut self, now: Timestamp) -> u64 {
        let sequence = self.insert_call(now);
        self.complete_call(sequence);
        if let Some(sample) = self.samples.back_mut() {
            sample.outcome = Some(Outcome::Failure);
        }
        sequence
    }

    /// Marks a call complete and returns it as it was before. The caller then sets its outcome.
    #[inline]
    pub(crate) fn complete_call(&mut self, sequence: u64) -> Option<Sample> {
        self.close_batch();
        let completion_index = self.completion_count;
        let sample = self.get_sample_mut(sequence)?;
        let before = *sample;
        sample.progress = ResponseProgress::Complete;
        sample.completion_index = completion_index;
        Some(before)
    }

    /// Counts a success or failure. Ignored calls do not make a failure expire.
    pub(crate) fn advance_retention(&mut self) {
        self.completion_count = self.completion_count.wrapping_add(1);
    }

    pub(crate) fn discard_failures(&mut self) {
        for sample in &mut self.samples {
            if sample.outcome == Some(Outcome::Failure) {
                sample.outcome = Some(Outcome::Ignored);
            }
        }
    }

    pub(crate) fn get_sample_mut(&mut self, sequence: u64) -> Option<&mut Sample> {
        let index = self.find_index(sequence);
        let sample = self.samples.get_mut(index)?;
        (sample.sequence == sequence).then_some(sample)
    }

    /// The entries from `sequence` on.
    pub(crate) fn iter_from(&self, sequence: u64) -> vec_deque::Iter<'_, Sample> {
        self.samples.range(self.find_index(sequence)..)
    }

    pub(crate) fn iter_mut_from(&mut self, sequence: u64) -> vec_deque::IterMut<'_, Sample> {
        self.samples.range_mut(self.find_index(sequence)..)
    }

    /// The entries before `sequence`, newest first.
    pub(crate) fn iter_before(&self, sequence: u64) -> impl Iterator<Item = &Sample> + Clone {
        self.samples.range(..self.find_index(sequence)).rev()
    }

    /// Counts the successes and streams before `end`, back to the last entry before `start`.
    pub(crate) fn count_responses(&self, start: u64, end: u64) -> u64 {
        let mut count = 0;
        for sample in self.iter_from(start) {
            count += u64::from(sample.preceding_success_count);
            if sample.sequence >= end {
                return count;
            }
            count += u64::from(
                sample.outcome == Some(Outcome::Success)
                    || sample.progress == ResponseProgress::Streaming,
            );
        }
        count
    }

    /// The number of calls in the batch of `sample`, so far.
    pub(crate) fn get_batch_size(&self, sample: &Sample) -> u32 {
        match sample.batch_size {
            0 => self.open_batch_size.into(),
            batch_size => batch_size.into(),
        }
    }

    /// Advances `cursor` to the oldest call from there on that awaits its response.
    #[inline]
    pub(crate) fn find_awaiting_call(&mut self, cursor: &mut u64) -> Option<&mut Sample> {
        let next_sequence = self.next_sequence;
        let mut samples = self.iter_mut_from(*cursor);
        let sample = samples.find(|sample| sample.is_awaiting_response());
        *cursor = sample
            .as_ref()
            .map_or(next_sequence, |sample| sample.sequence);
        sample
    }

    #[inline]
    fn find_index(&self, sequence: u64) -> usize {
        // Recent entries are consecutive, so the distance from the end is usually exact.
        let index = (self.samples.len() as u64)
            .saturating_sub(self.next_sequence.saturating_sub(sequence))
            as usize;
        if self
            .samples
            .get(index)
            .is_some_and(|sample| sample.sequence == sequence)
        {
            return index;
        }
        self.samples
            .partition_point(|sample| sample.sequence < sequence)
    }

    fn close_batch(&mut self) {
        let batch_size = mem::take(&mut self.open_batch_size);
        for sample in self.samples.iter_mut().rev().take(batch_size.into()) {
            sample.batch_size = batch_size;
        }
    }

    /// Runs each time that the length doubles, so its amortised cost is constant. Returns the number
    /// of successes that it removed after the last entry.
    fn compact_samples(&mut self) -> u32 {
        let mut success_count = 0_u32;
        self.samples.retain_mut(|sample| {
            success_count = success_count.saturating_add(sample.preceding_success_count);
            let is_retained = match sample.outcome {
                _ if sample.progress != ResponseProgress::Complete => true,
                Some(Outcome::Failure) => {
                    self.completion_count.wrapping_sub(sample.completion_index) < RETENTION_COUNT
                }
                outcome => {
                    let is_success = outcome == Some(Outcome::Success);
                    success_count = success_count.saturating_add(is_success.into());
                    false
                }
            };
            if is_retained {
                sample.preceding_success_count = mem::take(&mut success_count);
            }
            is_retained
        });

        let length = (self.samples.len() * 2).max(MIN_CAPACITY);
        self.compaction_length = length as u32;
        if self.samples.capacity() > length * 32 {
            self.samples.shrink_to(length);
        }
        self.samples.reserve_exact(length - self.samples.len());
        success_count
    }
}
