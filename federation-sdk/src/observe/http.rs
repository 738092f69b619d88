//! Serves routes over HTTP in a way that no client can hold up.

use std::{
    collections::VecDeque,
    future::{Ready, ready},
    io,
    net::Shutdown,
    sync::{Arc, Weak},
    time::Duration,
};

use axum::{Extension, Router, extract::ConnectInfo};
use axum_server::{Handle, Server, accept::Accept};
use hyper_util::rt::TokioTimer;
use parking_lot::Mutex;
use socket2::{SockRef, Socket};
use tokio::net::{TcpListener, TcpStream};

/// How long a client may take over a request's headers, or stay idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// How long requests in progress may go on after the server is told to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// Serves until `stop` completes. Each request has its client's address as a [`ConnectInfo`].
pub async fn serve_http(
    listener: TcpListener,
    routes: Router,
    max_connections: usize,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (handle, open) = (Handle::new(), Arc::default());
    let server = Server::<std::net::SocketAddr>::from_listener(listener).http1_only();
    let mut server = server.handle(handle.clone()).acceptor(Limit { max_connections, open });
    let mut http = server.http_builder().http1();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES);
    let stopping = async {
        stop.await;
        handle.graceful_shutdown(Some(STOP_TIMEOUT));
        std::future::pending().await
    };
    tokio::select! {
        served = server.serve(routes.into_make_service()) => served,
        never = stopping => never,
    }
}

/// Closes the oldest connection to make room, so that stalled clients can neither lock out a probe
/// nor take the descriptors that the process needs.
#[derive(Clone)]
struct Limit {
    max_connections: usize,
    open: Arc<Mutex<VecDeque<Weak<Socket>>>>,
}

impl Accept<TcpStream, Router> for Limit {
    type Stream = TcpStream;
    type Service = Router;
    type Future = Ready<io::Result<(TcpStream, Router)>>;

    fn accept(&self, stream: TcpStream, routes: Router) -> Self::Future {
        let mut open = self.open.lock();
        open.retain(|socket| socket.strong_count() > 0);
        if open.len() >= self.max_connections
            && let Some(oldest) = open.pop_front().and_then(|socket| socket.upgrade())
        {
            let _ = oldest.shutdown(Shutdown::Both);
        }
        ready(SockRef::from(&stream).try_clone().and_then(|socket| {
            // The connection's routes own this handle, so it ends when the connection does.
            let socket = Arc::new(socket);
            open.push_back(Arc::downgrade(&socket));
            let routes = routes.layer(Extension(ConnectInfo(stream.peer_addr()?)));
            Ok((stream, routes.layer(Extension(socket))))
        }))
    }
}
