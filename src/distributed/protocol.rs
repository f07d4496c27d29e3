//! The transactions that replicas and operators send, and the meaning of their replies.
//!
//! The quorum test is a conditional transaction, so the size of a reply does not depend on the
//! number of replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use tower::BoxError;

use super::format::{Key, Override, RecordKind, Set, encode_record, parse_record};
use super::store::{Action, MAX_TTL, Reply, Transaction};

/// The bound, for each circuit name, on keys with evidence, on outages and on overrides.
pub(super) const MAX_KEY_COUNT: u32 = 1024;
const MAX_REPLICA_COUNT: u32 = 100_000;
/// How long a success prevents an outage. It outlasts the interval between two exchanges, so that
/// a failure observed before a recovery cannot restore the outage.
const SUCCESS_TTL: Duration = Duration::from_secs(3);
const ANY_COUNT: RangeInclusive<u32> = 0..=u32::MAX;
pub(super) const MALFORMED_REPLY: &str = "the store's reply does not match the request";

/// What a replica tells the fleet about one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    /// Reports a success outside an outage: the fleet's failures are not consecutive.
    CancelVotes,
    /// Reports a success during or soon after an outage. It also prevents one for `SUCCESS_TTL`.
    EndOutage,
    /// Votes, and starts or renews the outage if there are `quorum` votes and no recent success.
    ReportFailure { quorum: Option<u32> },
    /// Asks for the right to probe, which no other replica then gets for this long.
    AcquireLease(Duration),
}

/// What the replies to a [`Request`] add to the [`FleetState`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Response {
    LeaseGranted(Duration),
    /// Another replica has reported a success within `SUCCESS_TTL`.
    FailureContradicted,
}

/// The state of one circuit name in the store.
#[derive(Debug, Default)]
pub(super) struct FleetState {
    pub(super) replica_count: u32,
    pub(super) outages: BTreeSet<Key>,
    pub(super) overrides: BTreeMap<Key, Override>,
    pub(super) ignored_record_count: usize,
}

/// Builds the transactions of one circuit name.
#[derive(Clone, Copy)]
pub(super) struct Protocol<'a> {
    pub(super) circuit_name: &'a str,
}

impl Protocol<'_> {
    fn build_transaction<'a>(
        self,
        actions: impl IntoIterator<Item = (Set<'a>, Action)>,
    ) -> Transaction {
        let name_set = |(set, action): (Set<'_>, _)| (set.format_name(self.circuit_name), action);
        actions.into_iter().map(name_set).collect()
    }

    pub(super) fn build_heartbeat(self, replica_id: &str) -> Transaction {
        let heartbeat = build_insert(replica_id, MAX_TTL, MAX_REPLICA_COUNT);
        self.build_transaction([(Set::Replicas, heartbeat)])
    }

    pub(super) fn build_request(
        self,
        key: &Key,
        request: Request,
        replica_id: &str,
    ) -> Transaction {
        let outage_record = encode_record(RecordKind::Outage, key);
        // Rejected at `MAX_KEY_COUNT`, which ends the transaction before it creates a set for `key`.
        let active_record = encode_record(RecordKind::Active, key);
        let activate_key = build_insert(&active_record, MAX_TTL, MAX_KEY_COUNT);
        match request {
            Request::CancelVotes => self.build_transaction([(Set::Votes(key), Action::Clear)]),
            Request::EndOutage => self.build_transaction([
                (Set::Outages, build_remove(outage_record)),
                (Set::Votes(key), Action::Clear),
                (Set::ActiveKeys, activate_key),
                (Set::Success(key), build_insert("any", SUCCESS_TTL, 1)),
            ]),
            Request::ReportFailure { quorum } => {
                let vote = build_insert(replica_id, MAX_TTL, MAX_REPLICA_COUNT);
                let outage = build_insert(&outage_record, MAX_TTL, MAX_KEY_COUNT);
                self.build_transaction([
                    (Set::ActiveKeys, activate_key),
                    (Set::Votes(key), vote),
                    (Set::Success(key), build_count(0..=0)),
                    (
                        Set::Votes(key),
                        build_count(quorum.unwrap_or(u32::MAX)..=u32::MAX),
                    ),
                    (Set::Outages, outage),
                ])
            }
            Request::AcquireLease(ttl) => {
                self.build_transaction([(Set::Lease(key), build_insert(replica_id, ttl, 1))])
            }
        }
    }

    pub(super) fn build_state_query(self) -> Transaction {
        self.build_transaction([
            (Set::Replicas, build_count(ANY_COUNT)),
            (Set::Outages, LIST_RECORDS),
            (Set::Overrides, LIST_RECORDS),
        ])
    }

    pub(super) fn build_active_keys_query(self) -> Transaction {
        self.build_transaction([(Set::ActiveKeys, LIST_RECORDS)])
    }

    pub(super) fn build_vote_count_query(self, key: &Key) -> Transaction {
        self.build_transaction([(Set::Votes(key), build_count(ANY_COUNT))])
    }

    /// Replaces the override of `key`. The last action is rejected at `MAX_KEY_COUNT` overrides.
    pub(super) fn build_override_update(self, key: &Key, value: Option<Override>) -> Transaction {
        let encode_override = |value| encode_record(RecordKind::Override(value), key);
        let removals = [Override::ForcedOpen, Override::ForcedClosed]
            .map(|value| build_remove(encode_override(value)));
        let insertion = value.map(|value| Action::Insert {
            member: encode_override(value),
            ttl: None,
            capacity: MAX_KEY_COUNT,
        });
        let actions = removals.into_iter().chain(insertion);
        self.build_transaction(actions.map(|action| (Set::Overrides, action)))
    }
}

const LIST_RECORDS: Action = Action::List {
    limit: MAX_KEY_COUNT,
};

fn build_insert(member: &str, ttl: Duration, capacity: u32) -> Action {
    Action::Insert {
        member: member.to_owned(),
        ttl: Some(ttl),
        capacity,
    }
}

fn build_remove(member: String) -> Action {
    Action::Remove { member }
}

fn build_count(required: RangeInclusive<u32>) -> Action {
    Action::Count { required }
}

/// Whether the store already held the heartbeat of this replica.
pub(super) fn is_heartbeat_renewed(replies: &[Reply]) -> bool {
    replies == [Reply::Count(0)]
}

/// The number of `replies` tells which action of [`Protocol::build_request`] was rejected.
pub(super) fn parse_response(request: Request, replies: &[Reply]) -> Option<Response> {
    match (request, replies.len()) {
        (Request::AcquireLease(ttl), 1) => Some(Response::LeaseGranted(ttl)),
        (Request::ReportFailure { .. }, 2) => Some(Response::FailureContradicted),
        _ => None,
    }
}

pub(super) fn parse_fleet_state(replies: &[Reply]) -> Result<FleetState, BoxError> {
    let [
        Reply::Count(replica_count),
        Reply::Members(outages),
        Reply::Members(overrides),
    ] = replies
    else {
        return Err(MALFORMED_REPLY.into());
    };
    let mut state = FleetState {
        replica_count: MAX_REPLICA_COUNT.min(*replica_count),
        ..FleetState::default()
    };
    for record in outages {
        match parse_record(record) {
            Some((RecordKind::Outage, key)) => _ = state.outages.insert(key),
            _ => state.ignored_record_count += 1,
        }
    }
    for record in overrides {
        match parse_record(record) {
            Some((RecordKind::Override(value), key)) => _ = state.overrides.insert(key, value),
            _ => state.ignored_record_count += 1,
        }
    }
    Ok(state)
}

pub(super) fn parse_active_keys(replies: &[Reply]) -> Result<Vec<Key>, BoxError> {
    let [Reply::Members(records)] = replies else {
        return Err(MALFORMED_REPLY.into());
    };
    let records = records.iter().filter_map(|record| parse_record(record));
    Ok(records.map(|(_, key)| key).collect())
}

pub(super) fn parse_vote_count(replies: &[Reply]) -> Result<u32, BoxError> {
    match replies {
        [Reply::Count(vote_count)] => Ok(*vote_count),
        _ => Err(MALFORMED_REPLY.into()),
    }
}
