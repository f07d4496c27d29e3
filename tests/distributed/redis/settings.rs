//! The settings of `RedisStore`, which are validated without a server.

use tower_breaker::distributed::RedisStore;

#[test]
fn invalid_settings_are_named_without_the_password() {
    let build_store = |scheme| RedisStore::new(format!("{scheme}://:hunter2@127.0.0.1")).unwrap();
    let mixed_urls = ["redis://:hunter2@127.0.0.1", "rediss://:hunter2@127.0.0.1"];
    for (result, expected) in [
        (
            RedisStore::new("127.0.0.1:6379"),
            "`url` must have the form",
        ),
        (RedisStore::new("http://:hunter2@127.0.0.1"), "`url`"),
        (RedisStore::new("redis://:a/hunter2@127.0.0.1"), "percent"),
        (RedisStore::new("redis://u:1/hunter2@127.0.0.1"), "percent"),
        (RedisStore::new_cluster([""; 0]), "at least one URL"),
        (RedisStore::new_cluster(mixed_urls), "TLS modes"),
        (RedisStore::new_sentinel([""; 0], "a"), "at least one URL"),
        (build_store("redis").with_key_prefix(" "), "`key_prefix`"),
        (build_store("redis").with_key_prefix("{a}"), "`key_prefix`"),
        (build_store("redis").with_root_certificate(""), "rediss://"),
        (build_store("rediss").with_root_certificate("ca.pem"), "PEM"),
    ] {
        let error = result.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}

#[test]
fn debug_output_has_the_address_and_no_password() {
    let url = " valkey://user:hunter2@127.0.0.1:7000/1\n";
    for store in [
        RedisStore::new(url),
        RedisStore::new_cluster([url]),
        RedisStore::new_sentinel([url], "primary"),
    ] {
        let text = format!("{:#?}", store.unwrap().with_password("hunter2"));
        assert!(text.contains("127.0.0.1:7000") && !text.contains("hunter2"));
    }
}
