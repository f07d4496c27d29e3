//! A hyper client against a hyper server on loopback, over HTTP/1 and HTTP/2.

mod support;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, pending};
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::client::legacy::{self, Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket};
use tower::timeout::error::Elapsed;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt};
use tower_breaker::classify::Http;
use tower_breaker::{Circuit, CircuitBreaker, CircuitBreakerLayer, CircuitOpen, Settings, State};

use crate::support::{MAX_FAILURES_TO_OPEN, bind_loopback, millis, secs};

const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

fn build_stream_body(
    frames: impl stream::Stream<Item = io::Result<&'static str>> + Send + 'static,
) -> Body {
    StreamBody::new(frames.map(|text| Ok(Frame::data(text?.into()))).boxed())
}

fn build_text_body(text: &'static str) -> Body {
    build_stream_body(stream::iter([Ok(text)]))
}

/// The path selects the behavior. A numeric path is the response status.
async fn handle_request(request: Request<Incoming>) -> Result<Response<Body>, BoxError> {
    let response = Response::builder();
    Ok(match &request.uri().path()[1..] {
        "hang" => pending().await,
        "reset" => return Err("no response".into()),
        "endless" => response.body(build_stream_body(
            stream::iter([Ok("first")]).chain(stream::pending()),
        ))?,
        "busy" => response
            .status(503)
            .header("retry-after", 40)
            .body(build_text_body(""))?,
        "upload" => {
            request.into_body().collect().await?;
            response.body(build_text_body(""))?
        }
        status => response.status(status).body(build_text_body("the body"))?,
    })
}

/// Serves until the test ends, and returns its count of requests.
fn spawn_server(listener: TcpListener) -> Arc<AtomicUsize> {
    let request_count = Arc::new(AtomicUsize::new(0));
    let counter = request_count.clone();
    let service = hyper::service::service_fn(move |request| {
        counter.fetch_add(1, SeqCst);
        handle_request(request)
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let server = auto::Builder::new(TokioExecutor::new());
            let connection = server.serve_connection(TokioIo::new(stream), service.clone());
            tokio::spawn(connection.into_owned());
        }
    });
    request_count
}

struct TestClient {
    service: CircuitBreaker<Client<HttpConnector, Body>, Http>,
    address: SocketAddr,
}

impl TestClient {
    fn new(version: Version, settings: Settings, address: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let mut client = Client::builder(TokioExecutor::new());
        let client = client
            .http2_only(version == Version::HTTP_2)
            .build(connector);
        let layer = CircuitBreakerLayer::http().with_circuit(settings.build().unwrap());
        Self {
            service: layer.layer(client),
            address,
        }
    }

    async fn with_server(version: Version, settings: Settings) -> (Self, Arc<AtomicUsize>) {
        let (listener, address) = bind_loopback().await;
        (
            Self::new(version, settings, address),
            spawn_server(listener),
        )
    }

    fn build_request(&self, path: &str, body: Body) -> Request<Body> {
        Request::post(format!("http://{}/{path}", self.address))
            .body(body)
            .unwrap()
    }

    async fn call_path(&self, path: &str) -> Result<Response<Incoming>, BoxError> {
        self.service
            .clone()
            .oneshot(self.build_request(path, build_text_body("")))
            .await
    }

    fn get_circuit(&self) -> &Circuit {
        self.service.circuit()
    }

    /// Calls `path` until the circuit has opened, and returns each result.
    async fn call_until_open(&self, path: &str) -> Vec<Result<Response<Incoming>, BoxError>> {
        let mut results = Vec::new();
        while self.get_circuit().snapshot().totals.opened == 0 {
            assert!(results.len() < MAX_FAILURES_TO_OPEN);
            results.push(self.call_path(path).await);
        }
        results
    }

    async fn assert_recovers(&self) {
        for _ in 0..20 {
            let probe_delay = self.get_circuit().snapshot().next_probe_in;
            tokio::time::sleep(probe_delay.unwrap_or_default()).await;
            assert_eq!(
                self.call_path("200").await.unwrap().status(),
                StatusCode::OK
            );
        }
        assert_eq!(self.get_circuit().state(), State::Closed);
    }
}

/// The default rule, with an open duration longer than any test.
fn build_long_wait_settings() -> Settings {
    Circuit::builder().wait(secs(3600))
}

#[tokio::test]
async fn server_errors_propagate_until_circuit_opens() {
    for version in VERSIONS {
        let (client, request_count) =
            TestClient::with_server(version, build_long_wait_settings()).await;
        let results = client.call_until_open("503").await;
        for refused in join_all((0..100).map(|_| client.call_path("200"))).await {
            assert!(refused.unwrap_err().is::<CircuitOpen>());
        }
        assert_eq!(request_count.load(SeqCst), results.len());

        for result in results {
            let (head, body) = result.unwrap().into_parts();
            assert_eq!((head.version, head.status.as_u16()), (version, 503));
            assert_eq!(body.collect().await.unwrap().to_bytes(), "the body");
        }
    }
}

#[tokio::test]
async fn client_error_statuses_leave_circuit_closed() {
    for version in VERSIONS {
        let (client, _) = TestClient::with_server(version, build_long_wait_settings()).await;
        for status in ["400", "404", "429"] {
            for _ in 0..30 {
                assert_eq!(
                    client.call_path(status).await.unwrap().status().as_str(),
                    status
                );
            }
        }
        let totals = client.get_circuit().snapshot().totals;
        assert_eq!((totals.succeeded, totals.ignored), (60, 30));
    }
}

#[tokio::test]
async fn refused_connections_open_circuit_until_server_listens() {
    for version in VERSIONS {
        // Bound but not listening, so the port refuses connections and stays reserved.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let client = TestClient::new(version, Circuit::builder(), socket.local_addr().unwrap());
        for result in client.call_until_open("200").await {
            assert!(
                result
                    .unwrap_err()
                    .downcast::<legacy::Error>()
                    .unwrap()
                    .is_connect()
            );
        }

        spawn_server(socket.listen(16).unwrap());
        client.assert_recovers().await;
    }
}

#[tokio::test]
async fn resets_open_circuit_until_server_recovers() {
    for version in VERSIONS {
        let (client, _) = TestClient::with_server(version, Circuit::builder()).await;
        for result in client.call_until_open("reset").await {
            assert!(result.unwrap_err().is::<legacy::Error>());
        }
        client.assert_recovers().await;
    }
}

#[tokio::test]
async fn hung_server_opens_circuit_under_outer_timeout() {
    for version in VERSIONS {
        let (client, _) = TestClient::with_server(version, build_long_wait_settings()).await;
        let timeout_client = ServiceBuilder::new()
            .timeout(millis(150))
            .service(client.service.clone());
        // The rule may need more than one batch of dropped calls.
        for _batch in 0..2 {
            let hang = |_| {
                timeout_client
                    .clone()
                    .oneshot(client.build_request("hang", build_text_body("")))
            };
            for result in join_all((0..30).map(hang)).await {
                let error = result.unwrap_err();
                assert!(error.is::<Elapsed>() || error.is::<CircuitOpen>());
            }
        }
        assert_eq!(client.get_circuit().state(), State::Open);
    }
}

#[tokio::test]
async fn head_determines_outcome_before_body_ends() {
    for version in VERSIONS {
        let (client, _) = TestClient::with_server(version, build_long_wait_settings()).await;
        let mut response = client.call_path("endless").await.unwrap();
        let at_head = client.get_circuit().snapshot();
        assert_eq!((at_head.totals.succeeded, at_head.in_flight), (1, 0));

        response.frame().await.unwrap().unwrap();
        drop(response);
        assert_eq!(client.get_circuit().snapshot().totals, at_head.totals);
    }
}

#[tokio::test]
async fn retry_after_header_sets_open_duration() {
    for version in VERSIONS {
        let (client, _) = TestClient::with_server(version, Circuit::builder()).await;
        let (sender, probe_delays) = std::sync::mpsc::channel::<Option<Duration>>();
        client
            .get_circuit()
            .on_change(move |change, _| sender.send(change.next_probe_in).unwrap());
        client.call_until_open("busy").await;
        assert_eq!(probe_delays.try_recv(), Ok(Some(secs(40))));
    }
}

#[cfg(feature = "http2")]
#[tokio::test]
async fn request_body_error_is_ignored() {
    for version in VERSIONS {
        let (client, _) = TestClient::with_server(version, build_long_wait_settings()).await;
        let failing_body =
            build_stream_body(stream::iter([Ok("part"), Err(io::Error::other("disk"))]));
        let upload = client
            .service
            .clone()
            .oneshot(client.build_request("upload", failing_body));
        let error = upload.await.unwrap_err();
        assert_eq!(
            client.get_circuit().snapshot().totals.ignored,
            1,
            "{version:?}: {error:?}"
        );
    }
}

#[tokio::test]
async fn request_rejected_by_hyper_util_is_ignored() {
    let (client, request_count) =
        TestClient::with_server(Version::HTTP_11, build_long_wait_settings()).await;
    let url = format!("http://{}/200", client.address);
    let requests = [
        Request::get("/200"),
        Request::get(url.replace("http", "https")),
        Request::get(&url).version(Version::HTTP_2),
        Request::get(&url).version(Version::HTTP_09),
        Request::connect(&url).version(Version::HTTP_10),
    ];
    for (request, expected_count) in requests.into_iter().zip(1..) {
        let request = request.body(build_text_body("")).unwrap();
        let error = client.service.clone().oneshot(request).await.unwrap_err();
        assert!(error.is::<legacy::Error>());
        let totals = client.get_circuit().snapshot().totals;
        assert_eq!(
            (totals.ignored, totals.failed),
            (expected_count, 0),
            "{error:?}"
        );
    }
    assert_eq!(request_count.load(SeqCst), 0);
}
