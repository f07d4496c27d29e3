//! Backends that follow a script: one in memory, and one on a loopback port.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::{io, mem};

use axum::Router;
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, StreamBody};
use tokio::net::TcpSocket;
use tokio::time::Instant;
use tower::Service;

use crate::support::bind_loopback;

#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Status(u16),
    Headers(u16, &'static [(&'static str, &'static str)]),
    Error(io::ErrorKind),
    ReadinessError,
}

pub const CONNECT_ERROR: Reply = Reply::Error(io::ErrorKind::ConnectionRefused);
pub const RESET_ERROR: Reply = Reply::Error(io::ErrorKind::ConnectionReset);

/// Responds with 200 after its script ends. The response body is the attempt's number, from 1.
#[derive(Default)]
pub struct Backend {
    state: Arc<Mutex<BackendState>>,
    is_ready: bool,
}

#[derive(Default)]
struct BackendState {
    script: VecDeque<Reply>,
    attempts: Vec<(Instant, HeaderMap)>,
}

impl Backend {
    pub fn new(script: impl IntoIterator<Item = Reply>) -> Self {
        let backend = Self::default();
        backend.set_script(script);
        backend
    }

    pub fn set_script(&self, script: impl IntoIterator<Item = Reply>) {
        self.lock_state().script = script.into_iter().collect();
    }

    pub fn count_attempts(&self) -> usize {
        self.lock_state().attempts.len()
    }

    pub fn list_attempts(&self) -> Vec<(Instant, HeaderMap)> {
        self.lock_state().attempts.clone()
    }

    fn lock_state(&self) -> MutexGuard<'_, BackendState> {
        self.state.lock().unwrap()
    }
}

impl Clone for Backend {
    fn clone(&self) -> Self {
        Self {
            state: self.state.clone(),
            is_ready: false,
        }
    }
}

impl<B> Service<Request<B>> for Backend {
    type Response = Response<String>;
    type Error = io::Error;
    type Future = Ready<io::Result<Response<String>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let is_error = |reply: &mut Reply| matches!(reply, Reply::ReadinessError);
        if self.lock_state().script.pop_front_if(is_error).is_some() {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        self.is_ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        assert!(mem::take(&mut self.is_ready), "`call` before `poll_ready`");
        let mut state = self.lock_state();
        let headers = request.headers().clone();
        state.attempts.push((Instant::now(), headers));
        let (status, headers) = match state.script.pop_front().unwrap_or(Reply::Status(200)) {
            Reply::Status(status) => (status, [].as_slice()),
            Reply::Headers(status, headers) => (status, headers),
            Reply::Error(kind) => return ready(Err(kind.into())),
            Reply::ReadinessError => unreachable!("`poll_ready` consumes this reply"),
        };
        let mut response = Response::builder().status(status);
        for &(name, value) in headers {
            response = response.header(name, value);
        }
        ready(Ok(response.body(state.attempts.len().to_string()).unwrap()))
    }
}

/// The data and trailers of a request body.
pub type BodyContent = (Bytes, Option<HeaderMap>);

pub async fn collect_content<B: http_body::Body>(body: B) -> Result<BodyContent, B::Error> {
    let collected = body.collect().await?;
    let trailers = collected.trailers().cloned();
    Ok((collected.to_bytes(), trailers))
}

pub fn build_trailers() -> HeaderMap {
    HeaderMap::from_iter([("checksum".parse().unwrap(), "1234".parse().unwrap())])
}

/// The body has no size hint.
pub fn build_streamed_body(
    chunks: impl IntoIterator<Item = Bytes>,
    trailers: Option<HeaderMap>,
) -> BoxBody<Bytes, Infallible> {
    let frames = (chunks.into_iter().map(Frame::data)).chain(trailers.map(Frame::trailers));
    StreamBody::new(stream::iter(frames.map(Ok).collect::<Vec<_>>())).boxed()
}

/// Reads each request to its end. Responds with 503 to the first `failure_count`, and then echoes.
pub struct Server {
    pub url: String,
    bodies: Arc<Mutex<Vec<BodyContent>>>,
}

impl Server {
    pub async fn start(failure_count: usize) -> Self {
        let bodies = Arc::new(Mutex::new(Vec::new()));
        let recorded_bodies = bodies.clone();
        let handler = async move |body: axum::body::Body| {
            let content = collect_content(body).await.unwrap();
            let mut bodies = recorded_bodies.lock().unwrap();
            bodies.push(content.clone());
            let status = if bodies.len() > failure_count {
                200
            } else {
                503
            };
            (http::StatusCode::from_u16(status).unwrap(), content.0)
        };
        let url = serve_router(Router::new().fallback(handler)).await;
        Self { url, bodies }
    }

    pub fn list_bodies(&self) -> Vec<BodyContent> {
        self.bodies.lock().unwrap().clone()
    }
}

pub async fn serve_router(router: Router) -> String {
    let (listener, address) = bind_loopback().await;
    tokio::spawn(axum::serve(listener, router).into_future());
    format!("http://{address}")
}

/// Reserves a loopback port that refuses connections while the socket lives.
pub fn bind_closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}
