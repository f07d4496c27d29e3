//! Encodes transactions as one invocation of `execute.lua`, and decodes its result.

use std::sync::LazyLock;

use redis::{Script, ScriptInvocation, Value};
use tower::BoxError;

use crate::distributed::store::{Action, MAX_TTL, Reply, Transaction};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("execute.lua")));

pub(super) fn encode_transactions(
    key_prefix: &str,
    transactions: &[Transaction],
) -> ScriptInvocation<'static> {
    let mut invocation = SCRIPT.prepare_invoke();
    invocation.arg((MAX_TTL.as_millis() as u64, transactions.len()));
    for (index, transaction) in transactions.iter().enumerate() {
        for (set_name, action) in transaction {
            // The braces are a hash tag: a script's keys must all be in one slot of a cluster.
            invocation.key(format!("{{{key_prefix}}}:{set_name}"));
            invocation.arg(index).arg(encode_action(action));
        }
    }
    invocation
}

fn encode_action(action: &Action) -> (&'static str, &str, i64, u32) {
    match action {
        Action::Insert {
            member,
            ttl,
            capacity,
        } => {
            let ttl_millis = ttl.map_or(-1, |ttl| ttl.as_millis() as i64);
            ("insert", member, ttl_millis, *capacity)
        }
        Action::Remove { member } => ("remove", member, 0, 0),
        Action::Clear => ("clear", "", 0, 0),
        Action::Count { required } => ("count", "", (*required.start()).into(), *required.end()),
        Action::List { limit } => ("list", "", (*limit).into(), 0),
    }
}

pub(super) fn decode_replies(values: Vec<Vec<Value>>) -> Result<Vec<Vec<Reply>>, BoxError> {
    let decode_transaction = |values: Vec<Value>| values.into_iter().map(decode_reply).collect();
    values.into_iter().map(decode_transaction).collect()
}

fn decode_reply(value: Value) -> Result<Reply, BoxError> {
    if let Value::Int(count) = value {
        return Ok(Reply::Count(count.try_into()?));
    }
    // A member that is not UTF-8 is one invalid record, and must not fail the exchange.
    let members: Vec<Vec<u8>> = redis::from_redis_value(value)?;
    let members = members.iter().map(|bytes| String::from_utf8_lossy(bytes));
    Ok(Reply::Members(members.map(String::from).collect()))
}
