//! How the key of a `per_key` circuit or an endpoint is identified, labelled and stored.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, mpsc};

use http::HeaderValue;
use http::uri::Authority;
use tower::{Layer, ServiceExt, service_fn};
use tower_breaker::{Circuit, CircuitBreakerLayer, classify::Errors};

/// Its `Hash` omits the second field.
#[derive(Clone, Debug, PartialEq, Eq)]
struct PartiallyHashed<T>(u32, T);

impl<T> Hash for PartiallyHashed<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

/// Returns the distinct labels of `keys`: by default, and under `with_key_labels()`.
fn collect_labels<Key: Hash + Eq + Clone + Debug>(keys: &[Key]) -> [BTreeSet<Arc<str>>; 2] {
    let layer = CircuitBreakerLayer::new(Errors).per_key(Key::clone);
    let labelled_layer = layer
        .clone()
        .with_key_labels()
        .with_circuit(Circuit::default());
    [layer, labelled_layer].map(|layer| {
        let circuits = keys
            .iter()
            .map(|key| layer.circuits().get_or_insert(key.clone()).unwrap());
        circuits
            .map(|circuit| circuit.snapshot().key_label.unwrap())
            .collect()
    })
}

/// Sends two calls for each of `keys`, and checks that each circuit counted exactly those.
async fn assert_separate_circuits<Key: Hash + Eq + Clone + Debug>(keys: Vec<Key>) {
    let layer = CircuitBreakerLayer::new(Errors).per_key(Key::clone);
    let service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(())));
    for key in keys.iter().chain(&keys) {
        service.clone().oneshot(key.clone()).await.unwrap();
    }
    assert_eq!(layer.circuits().list().len(), keys.len());
    for key in &keys {
        let snapshot = layer.circuits().get(key).unwrap().snapshot();
        assert_eq!(snapshot.key.as_deref(), Some(&*format!("{key:?}")));
        assert_eq!(snapshot.totals.succeeded, 2);
    }
}

/// Replicas of different builds must agree on these values.
#[test]
fn digest_matches_fixed_values() {
    let [digests, labels] = collect_labels(&["acme".to_owned()]);
    assert_eq!(digests, ["5bfa7fded2fb558b".into()].into());
    assert_eq!(labels, ["acme".into()].into());
    let [digests, _] = collect_labels(&[Some((7_usize, -2_i16))]);
    assert_eq!(digests, ["4cf43f2ec4194e87".into()].into());
}

#[test]
fn readable_label_has_no_digest_for_key_none() {
    let [_, labels] = collect_labels(&[None::<u8>]);
    assert_eq!(labels, ["None".into()].into());
}

#[test]
fn labels_differ_for_keys_with_equal_text() {
    let long_keys = ["a", "b"].map(|suffix| "x".repeat(1_000) + suffix);
    let sensitive_keys = ["a", "b"].map(|token| {
        let mut value = HeaderValue::from_static(token);
        value.set_sensitive(true);
        Some(value)
    });
    for labels in [
        collect_labels(&long_keys),
        collect_labels(&sensitive_keys),
        collect_labels(&[None, Some("None")]),
        collect_labels(&[PartiallyHashed(1, 'a'), PartiallyHashed(1, 'b')]),
    ] {
        assert_eq!(labels.map(|labels| labels.len()), [2, 2]);
    }
}

#[test]
fn debug_and_display_omit_key_that_accessors_return() {
    const TOKEN: &str = "sk-live-1234";
    let layer = CircuitBreakerLayer::new(Errors).per_key(String::clone);
    let circuit = layer.circuits().get_or_insert(TOKEN.to_owned()).unwrap();
    let (sender, transitions) = mpsc::channel();
    circuit.on_change(move |transition, _| sender.send(transition.clone()).unwrap());
    circuit.force_open();
    let (transition, snapshot) = (transitions.try_recv().unwrap(), circuit.snapshot());
    let refusal = circuit.try_acquire().unwrap_err();

    let keys = [
        circuit.key(),
        refusal.key(),
        transition.key.as_deref(),
        snapshot.key.as_deref(),
    ];
    assert_eq!(keys, [Some(TOKEN); 4]);
    let output = format!("{layer:?} {circuit:?} {transition:?} {snapshot:?} {refusal:?} {refusal}");
    assert!(!output.contains(TOKEN), "{output}");
    assert_eq!(
        output.matches(&*snapshot.key_label.unwrap()).count(),
        5,
        "{output}"
    );
}

#[tokio::test]
async fn unequal_keys_have_separate_circuits_when_hash_is_partial() {
    let build_keys = |hash_count, variant_count| {
        (0..variant_count).flat_map(move |variant: u32| {
            (0..hash_count).map(move |hash| PartiallyHashed(hash, variant.to_string()))
        })
    };
    assert_separate_circuits(build_keys(1, 1_000).collect()).await;
    assert_separate_circuits(build_keys(100, 3).collect()).await;

    let mut plain_keys = Vec::from_iter((0..100).map(|hash| PartiallyHashed(hash, false)));
    plain_keys.push(PartiallyHashed(99, true));
    assert_separate_circuits(plain_keys).await;
}

#[test]
fn colliding_key_keeps_circuit_when_other_is_evicted() {
    let layer = CircuitBreakerLayer::new(Errors)
        .with_circuit(Circuit::builder().max_keys(2).build().unwrap())
        .per_key(PartiallyHashed::<Arc<u32>>::clone);
    let keys = Vec::from_iter((0..50).map(|index| PartiallyHashed(0, Arc::new(index))));
    let insert_key =
        |key: &PartiallyHashed<_>| layer.circuits().get_or_insert(key.clone()).unwrap();
    insert_key(&keys[0]);
    insert_key(&keys[1]).force_open();
    for key in &keys[2..] {
        assert!(insert_key(key).try_acquire().is_ok());
    }
    assert!(layer.circuits().get(&keys[0]).is_none());
    assert!(
        layer
            .circuits()
            .get(&keys[1])
            .unwrap()
            .try_acquire()
            .is_err()
    );
}

#[test]
fn partial_hash_is_detected_after_retained_keys_are_evicted() {
    let layer = CircuitBreakerLayer::new(Errors)
        .with_circuit(Circuit::builder().max_keys(4).build().unwrap())
        .per_key(PartiallyHashed::<String>::clone);
    let insert_key = |hash, variant: &str| {
        let key = PartiallyHashed(hash, variant.to_owned());
        layer.circuits().get_or_insert(key).unwrap()
    };
    for hash in 0..100 {
        insert_key(hash, "a");
    }
    insert_key(100, "a").force_open();
    assert!(insert_key(100, "b").try_acquire().is_ok());
}

#[test]
fn equal_keys_share_circuit_when_debug_text_differs() {
    let layer = CircuitBreakerLayer::new(Errors).per_key(Authority::clone);
    for index in 0..100 {
        for host in [format!("host-{index}.test"), format!("HOST-{index}.test")] {
            layer.circuits().get_or_insert(host.parse().unwrap());
        }
    }
    assert_eq!(layer.circuits().list().len(), 100);
}

#[test]
fn large_keys_are_not_retained_and_are_found_by_borrowed_form() {
    let layer = CircuitBreakerLayer::new(Errors).per_key(String::clone);
    let build_key = |index: i64| "x".repeat(16_000) + &index.to_string();
    let heap = allocation_counter::measure(|| {
        for index in 0..500 {
            layer.circuits().get_or_insert(build_key(index));
        }
    });
    assert!(heap.bytes_current / 500 < 3_000, "{heap:?}");
    assert!(layer.circuits().get(build_key(499).as_str()).is_some());
    assert!(layer.circuits().get(build_key(500).as_str()).is_none());
}

/// A `HeaderValue` that hyper parsed shares the connection's read buffer.
#[test]
fn header_keys_retain_no_read_buffers_of_hyper_server() {
    use axum::{Router, body::Body, extract::Request};
    use hyper_util::{rt::TokioIo, service::TowerToHyperService};

    const KEY_COUNT: usize = 10_000;
    let layer = CircuitBreakerLayer::http()
        .per_key(|request: &Request| request.headers().get("tenant").cloned())
        .respond_when_open();
    let app = Router::new()
        .fallback(async |_: bytes::Bytes| ())
        .layer(layer.clone());
    let send_requests = async {
        let (client_io, server_io) = tokio::io::duplex(1 << 20);
        let server = hyper::server::conn::http1::Builder::new();
        tokio::spawn(
            server.serve_connection(TokioIo::new(server_io), TowerToHyperService::new(app)),
        );
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(client_io));
        let (mut client, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        let body = bytes::Bytes::from(vec![0; 100_000]);
        for tenant in 0..KEY_COUNT {
            let request = Request::post("/")
                .header("tenant", tenant)
                .body(Body::from(body.clone()));
            client.ready().await.unwrap();
            assert_eq!(
                client
                    .send_request(request.unwrap())
                    .await
                    .unwrap()
                    .status(),
                200
            );
        }
    };

    let heap = allocation_counter::measure(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        runtime.unwrap().block_on(send_requests);
    });
    assert_eq!(layer.circuits().list().len(), KEY_COUNT);
    println!("{} bytes retained", heap.bytes_current);
    assert!(heap.bytes_current < 20_000_000, "{heap:?}");
}

#[test]
fn endpoint_label_omits_only_credentials() {
    let get_label = |key: &str| {
        let layer = CircuitBreakerLayer::http().per_endpoint();
        let service = layer.with_endpoint_key(key).layer(());
        service.circuit().snapshot().key_label.unwrap()
    };
    for (key, expected) in [
        ("https://user:p@ss@a.example/v1", "https://a.example/v1"),
        ("https://token@a.example", "https://a.example"),
        ("user:secret@a.example:443", "a.example:443"),
        (r#"(1, "user:secret@a.example")"#, r#"(1, "a.example")"#),
        ("https://a.example/chat@v1", "https://a.example/chat@v1"),
        ("replica@zone-a", "replica@zone-a"),
    ] {
        assert_eq!(&*get_label(key), expected);
    }
    let url = reqwest::Url::parse("https://token:secret@a.example/").unwrap();
    let label = get_label(&format!("{url:?}"));
    let is_shown = ["a.example", "token", "secret"].map(|part| label.contains(part));
    assert_eq!(is_shown, [true, false, false], "{label}");
}
