//! An HTTP server that echoes a header, and that can hang, stop and restart on the same port.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

pub struct Server {
    pub address: SocketAddr,
    /// A socket that does not listen reserves the port while the server is stopped.
    _port_reservation: TcpSocket,
    shared: Arc<Shared>,
    task: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Shared {
    is_hung: watch::Sender<bool>,
    request_count: AtomicU64,
}

impl Server {
    pub fn new_stopped() -> Self {
        let socket = bind_socket(([127, 0, 0, 1], 0).into());
        Self {
            address: socket.local_addr().unwrap(),
            _port_reservation: socket,
            shared: Arc::default(),
            task: Mutex::default(),
        }
    }

    pub fn start_listening(&self) {
        self.set_hung(false);
        let (listener, shared) = (
            bind_socket(self.address).listen(1024).unwrap(),
            self.shared.clone(),
        );
        let service = service_fn(move |request| echo_id(request, shared.clone()));
        *self.task.lock().unwrap() = Some(tokio::spawn(async move {
            // The task owns the connections, so aborting it closes them.
            let mut connections = JoinSet::new();
            loop {
                if let Ok((stream, _)) = listener.accept().await {
                    let stream = TokioIo::new(stream);
                    connections
                        .spawn(http1::Builder::new().serve_connection(stream, service.clone()));
                }
                while connections.try_join_next().is_some() {}
            }
        }));
    }

    pub async fn stop_listening(&self) {
        let task = self.task.lock().unwrap().take().expect("a running server");
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
    }

    pub fn set_hung(&self, is_hung: bool) {
        self.shared.is_hung.send_replace(is_hung);
    }

    pub fn get_request_count(&self) -> u64 {
        self.shared.request_count.load(SeqCst)
    }
}

fn bind_socket(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    #[cfg(unix)]
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

async fn echo_id(
    request: Request<Incoming>,
    shared: Arc<Shared>,
) -> Result<Response<String>, Infallible> {
    shared.request_count.fetch_add(1, SeqCst);
    let mut hang_flag = shared.is_hung.subscribe();
    hang_flag.wait_for(|is_hung| !is_hung).await.unwrap();
    let response = Response::builder().header("id", &request.headers()["id"]);
    Ok(response.body(String::new()).unwrap())
}
