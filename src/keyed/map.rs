//! The bounded map from keys to circuits.
//!
//! A general cache would let many new keys evict an open circuit, and so close it. Eviction here is
//! a second-chance queue that skips pinned circuits.
//!
//! Entries are found by [`Fingerprint`], which identifies a key only if its `Hash` covers all of it.
//! To check that, the map retains the keys that are cheap to keep and a sample of the others, and
//! compares them on each hit. After one collision it retains every new key.

use std::borrow::Borrow;
use std::collections::{HashMap, VecDeque};
use std::fmt::Debug;
use std::hash::Hash;
use std::mem;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use papaya::Guard;

use super::fingerprint::{Fingerprint, Fingerprinter};
use super::label::{LabelFormat, format_member_key};
use super::member::{Member, read_status};
use crate::circuit::{Circuit, Permit};
use crate::error::CircuitOpen;
use crate::sync::{Mutex, ignore_poison};
use crate::telemetry::{Reason, State};
use crate::time::Timestamp;

/// How many circuits one eviction may examine, which bounds the cost of a new key.
const MAX_EVICTION_SCAN: usize = 32;
const KEY_SAMPLE_SIZE: usize = 16;
/// A key of up to this size that owns no heap memory is always retained.
const MAX_PLAIN_KEY_BYTES: usize = 128;

pub(super) struct CircuitMap<Key> {
    pub(super) parent: Circuit,
    pub(super) label_format: LabelFormat,
    fingerprinter: Fingerprinter,
    entries: papaya::HashMap<Fingerprint, Entry<Key>, foldhash::fast::RandomState>,
    /// Whether two unequal keys have had the same fingerprint.
    has_collisions: AtomicBool,
    keyless_member: OnceLock<Member>,
    /// Every change to `entries` holds this lock. No hook or listener runs under it.
    write_state: Mutex<WriteState<Key>>,
    untracked_call_count: AtomicU64,
}

struct Entry<Key> {
    member: Member,
    retained_key: Option<Box<Key>>,
}

struct WriteState<Key> {
    /// One for each entry, next for eviction first.
    eviction_queue: VecDeque<EvictionCandidate>,
    /// The substitute fingerprints of the keys whose own belongs to another key.
    substitutes: HashMap<Key, Fingerprint>,
    last_substitute_id: u64,
    retained_key_count: usize,
}

struct EvictionCandidate {
    fingerprint: Fingerprint,
    /// When the entry was inserted, or was last found to be referenced.
    last_access_at: Timestamp,
}

impl<Key> CircuitMap<Key> {
    pub(super) fn new(parent: Circuit, label_format: LabelFormat) -> Self {
        Self {
            parent: parent.into_group(),
            label_format,
            fingerprinter: Fingerprinter::default(),
            entries: papaya::HashMap::default(),
            has_collisions: AtomicBool::new(false),
            keyless_member: OnceLock::new(),
            write_state: Mutex::new(WriteState {
                eviction_queue: VecDeque::new(),
                substitutes: HashMap::new(),
                last_substitute_id: 0,
                retained_key_count: 0,
            }),
            untracked_call_count: AtomicU64::new(0),
        }
    }

    pub(super) fn get_keyless_circuit(&self) -> Option<&Circuit> {
        self.keyless_member.get().map(|member| &member.circuit)
    }

    pub(super) fn list_circuits(&self) -> Vec<Circuit> {
        let entries = self.entries.pin();
        let keyed = entries.values().map(|entry| &entry.member.circuit);
        keyed.chain(self.get_keyless_circuit()).cloned().collect()
    }

    pub(super) fn count_untracked_calls(&self) -> u64 {
        self.untracked_call_count.load(Relaxed)
    }

    pub(super) fn admit_without_key(&self) -> Result<Permit, CircuitOpen> {
        self.keyless_member
            .get_or_init(|| Member::new(&self.parent, None))
            .admit_call()
    }

    fn read_max_keys(&self) -> usize {
        self.parent
            .read_machine(|machine| machine.get_settings().max_keys)
    }
}

impl<Key: Hash + Eq + Clone + Debug> CircuitMap<Key> {
    pub(super) fn get_circuit<Q>(&self, key: &Q) -> Option<Circuit>
    where
        Key: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let substitutes = &ignore_poison(self.write_state.lock()).substitutes;
        let entries = self.entries.pin();
        let entry = entries.get(&self.resolve_fingerprint(key, substitutes))?;
        let retained_key = entry.retained_key.as_deref();
        retained_key
            .is_none_or(|retained| retained.borrow() == key)
            .then(|| entry.member.circuit.clone())
    }

    pub(super) fn get_or_insert_circuit(&self, key: Key) -> Option<Circuit> {
        let guard = self.entries.guard();
        let member = self.get_or_insert_member(key, &guard)?;
        Some(member.ensure_initialized().clone())
    }

    /// Admits a call for a key of the application's, whose `Hash` may omit a part of it.
    #[inline(always)]
    pub(super) fn admit_by_key(&self, key: Key) -> Result<Permit, CircuitOpen> {
        let is_match = |entry: &Entry<Key>| match &entry.retained_key {
            Some(retained) => **retained == key,
            None => !self.has_collisions.load(Relaxed),
        };
        self.admit_on_hit(&key, is_match)
            .unwrap_or_else(|| self.admit_on_miss(key))
    }

    /// Admits a call for a borrowed key, whose `Hash` covers all of it and equals that of `Key`.
    #[inline(always)]
    pub(super) fn admit_by_hash<Q: Hash + ?Sized>(
        &self,
        key: &Q,
        to_owned: impl FnOnce(&Q) -> Key,
    ) -> Result<Permit, CircuitOpen> {
        self.admit_on_hit(key, |_| true)
            .unwrap_or_else(|| self.admit_on_miss(to_owned(key)))
    }

    #[inline(always)]
    fn admit_on_hit(
        &self,
        key: &(impl Hash + ?Sized),
        is_match: impl FnOnce(&Entry<Key>) -> bool,
    ) -> Option<Result<Permit, CircuitOpen>> {
        let fingerprint = self.fingerprinter.compute_fingerprint(key);
        let entries = self.entries.pin();
        let entry = entries.get(&fingerprint).filter(|entry| is_match(entry))?;
        entry.member.mark_referenced();
        Some(entry.member.admit_call())
    }

    #[cold]
    fn admit_on_miss(&self, key: Key) -> Result<Permit, CircuitOpen> {
        if let Some(member) = self.get_or_insert_member(key, &self.entries.guard()) {
            return member.admit_call();
        }
        if read_status(&self.parent) == (State::Open, Reason::Forced) {
            return self.admit_without_key();
        }
        self.untracked_call_count.fetch_add(1, Relaxed);
        self.parent.record_untracked_call(self.read_max_keys());
        Ok(Permit::new_untracked())
    }

    fn get_or_insert_member<'g>(&'g self, key: Key, guard: &'g impl Guard) -> Option<&'g Member> {
        let format_key = || format_member_key(&key, self.label_format);
        let mut state = ignore_poison(self.write_state.lock());
        let mut fingerprint = self.resolve_fingerprint(&key, &state.substitutes);
        let occupant = self.entries.get(&fingerprint, guard);
        if let Some(entry) = occupant {
            let is_match = match &entry.retained_key {
                Some(retained) => **retained == key,
                None if self.has_collisions.load(Relaxed) => {
                    entry.member.circuit.get_key_label() == Some(&format_key().label)
                }
                None => true,
            };
            if is_match {
                entry.member.mark_referenced();
                return Some(&entry.member);
            }
            self.has_collisions.store(true, Relaxed);
        }

        let (now, max_keys) = (Timestamp::now(), self.read_max_keys());
        while state.eviction_queue.len() >= max_keys {
            self.evict_circuit(&mut state, now, guard)?;
        }
        let member = Member::new(&self.parent, Some(format_key()));
        if occupant.is_some() {
            state.last_substitute_id += 1;
            fingerprint = Fingerprint::from_id(state.last_substitute_id);
            state.substitutes.insert(key.clone(), fingerprint);
        }
        let is_retained = (!mem::needs_drop::<Key>() && size_of::<Key>() <= MAX_PLAIN_KEY_BYTES)
            || state.retained_key_count < KEY_SAMPLE_SIZE
            || self.has_collisions.load(Relaxed);
        state.retained_key_count += usize::from(is_retained);
        state.eviction_queue.push_back(EvictionCandidate {
            fingerprint,
            last_access_at: now,
        });
        let entry = Entry {
            member,
            retained_key: is_retained.then(|| Box::new(key)),
        };
        Some(&self.entries.get_or_insert(fingerprint, entry, guard).member)
    }

    fn resolve_fingerprint<Q>(
        &self,
        key: &Q,
        substitutes: &HashMap<Key, Fingerprint>,
    ) -> Fingerprint
    where
        Key: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let substitute = substitutes.get(key).copied();
        substitute.unwrap_or_else(|| self.fingerprinter.compute_fingerprint(key))
    }

    /// Returns `None` if every circuit that it examined was referenced or pinned.
    fn evict_circuit(
        &self,
        state: &mut WriteState<Key>,
        now: Timestamp,
        guard: &impl Guard,
    ) -> Option<()> {
        for _ in 0..MAX_EVICTION_SCAN.min(state.eviction_queue.len()) {
            let mut candidate = state.eviction_queue.pop_front()?;
            let entry = self.entries.get(&candidate.fingerprint, guard)?;
            let member = &entry.member;
            if member.take_referenced() {
                candidate.last_access_at = now;
            } else if !member.is_pinned(&self.parent, now - candidate.last_access_at) {
                self.entries.remove(&candidate.fingerprint, guard);
                member.circuit.detach_member();
                if let Some(key) = entry.retained_key.as_deref() {
                    state.retained_key_count -= 1;
                    state.substitutes.remove(key);
                }
                return Some(());
            }
            state.eviction_queue.push_back(candidate);
        }
        None
    }
}
