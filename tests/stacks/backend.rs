//! HTTP servers on loopback, and a client for them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use axum::serve::ListenerExt;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpSocket;
use tokio::sync::Notify;

use crate::support::bind_loopback;

pub type Client = legacy::Client<HttpConnector, Body>;

pub fn build_client() -> Client {
    legacy::Client::builder(TokioExecutor::new()).build_http()
}

pub fn build_get_request(url: impl AsRef<str>) -> Request<Body> {
    Request::get(url.as_ref()).body(Body::empty()).unwrap()
}

/// Serves `app` over HTTP/1 and HTTP/2 until the test ends, and returns its URL.
pub async fn serve_router(app: Router) -> String {
    let (listener, address) = bind_loopback().await;
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    format!("http://{address}")
}

/// Serves the response that `respond` builds to every request.
pub async fn serve_response(
    respond: impl Fn() -> Response<Body> + Clone + Send + Sync + 'static,
) -> String {
    serve_router(Router::new().fallback(async move || respond())).await
}

/// Sends a 200 and `first_chunk`, and fails the body when notified.
pub async fn serve_interrupted_body(first_chunk: &'static [u8]) -> (String, Arc<Notify>) {
    let interrupt = Arc::new(Notify::new());
    let signal = interrupt.clone();
    let url = serve_response(move || {
        let interrupt = interrupt.clone();
        let failure = stream::once(async move {
            interrupt.notified().await;
            Err(io::Error::other("interrupted"))
        });
        let frames = stream::iter([Ok(Bytes::from_static(first_chunk))]).chain(failure);
        Response::new(Body::from_stream(frames))
    });
    (url.await, signal)
}

/// Returns the URL of a port that refuses connections, and the socket that reserves it.
pub fn bind_closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

/// A server that echoes each request's body with a configurable status.
pub struct Backend {
    pub url: String,
    status: Arc<AtomicU16>,
    request_count: Arc<AtomicUsize>,
}

impl Backend {
    pub async fn start_with_status(status: u16) -> Self {
        let status = Arc::new(AtomicU16::new(status));
        let request_count = Arc::new(AtomicUsize::new(0));
        let (server_status, server_count) = (status.clone(), request_count.clone());
        let app = Router::new().fallback(async move |body: Bytes| {
            server_count.fetch_add(1, SeqCst);
            (
                StatusCode::from_u16(server_status.load(SeqCst)).unwrap(),
                body,
            )
        });
        let url = serve_router(app).await;
        Self {
            url,
            status,
            request_count,
        }
    }

    pub fn set_status(&self, status: u16) {
        self.status.store(status, SeqCst);
    }

    pub fn get_request_count(&self) -> usize {
        self.request_count.load(SeqCst)
    }
}
