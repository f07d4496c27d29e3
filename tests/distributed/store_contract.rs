//! The behaviour that every store has.

use std::time::Duration;

use tokio::time::sleep;
use tower_breaker::distributed::MemoryStore;
use tower_breaker::distributed::store::Reply::{Count, Members};
use tower_breaker::distributed::store::{Action, MAX_TTL, Store};

use crate::support::millis;

fn build_insert(member: &str, ttl: Option<Duration>, capacity: u32) -> Action {
    Action::Insert {
        member: member.to_owned(),
        ttl,
        capacity,
    }
}

pub async fn assert_store_contract(store: &impl Store) {
    const TEXT: &str = "{é}\r\n\0 *";
    let count_all = || Action::Count { required: 0..=9 };
    let execute_on_set = async |set_name: &str, transactions: Vec<Vec<Action>>| {
        let add_set_name = |action| (set_name.to_owned(), action);
        let transactions = (transactions.into_iter())
            .map(|actions| actions.into_iter().map(add_set_name).collect());
        let transactions = Vec::from_iter(transactions);
        store.execute_transactions(&transactions).await.unwrap()
    };

    let ttl = Some(MAX_TTL);
    let remove = Action::Remove { member: "a".into() };
    let transactions = vec![
        vec![build_insert("a", ttl, 2), build_insert(TEXT, ttl, 2)],
        vec![count_all(), build_insert("c", ttl, 2), Action::Clear],
        vec![build_insert("a", ttl, 2)],
        vec![Action::Count { required: 3..=9 }, Action::Clear],
        vec![Action::Count { required: 0..=1 }, Action::Clear],
        vec![remove.clone(), remove, Action::List { limit: 9 }],
        vec![Action::List { limit: 0 }, Action::Clear, count_all()],
    ];
    let expected = [
        vec![Count(1), Count(1)],
        vec![Count(2)],
        vec![Count(0)],
        vec![],
        vec![],
        vec![Count(0), Count(0), Members(vec![TEXT.into()])],
        vec![Members(vec![]), Count(0), Count(0)],
    ];
    assert_eq!(execute_on_set(TEXT, transactions).await, expected);

    let short_insert = || build_insert("short", Some(millis(50)), 2);
    let long_insert = build_insert("long", ttl, 2);
    execute_on_set("expiring", vec![vec![long_insert, short_insert()]]).await;
    execute_on_set("persistent", vec![vec![build_insert("a", None, 1)]]).await;
    sleep(millis(100)).await;

    let actions = vec![count_all(), Action::List { limit: 9 }, short_insert()];
    let expected = [[Count(1), Members(vec!["long".into()]), Count(1)]];
    assert_eq!(execute_on_set("expiring", vec![actions]).await, expected);
    let replies = execute_on_set("persistent", vec![vec![Action::List { limit: 9 }]]).await;
    assert_eq!(replies, [[Members(vec!["a".into()])]]);
}

#[tokio::test(start_paused = true)]
async fn memory_store_satisfies_the_contract() {
    assert_store_contract(&MemoryStore::default()).await;
}
