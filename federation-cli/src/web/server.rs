//! Accepts connections, and bounds their number and their lives. `axum::serve` would wait
//! for a silent client without limit.

use std::{net::SocketAddr, pin::pin, time::Duration};

use axum::{Extension, Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// How long a client may take over a request's headers, or stay idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection takes requests for this long, and has as long again to finish the last one.
/// That also ends a client that never reads its response.
const LIFETIME: Duration = Duration::from_secs(120);
/// How long requests in progress may go on after the server is told to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// The client's address.
#[derive(Clone, Copy)]
pub struct Peer(pub SocketAddr);

pub async fn serve(mut listener: TcpListener, routes: Router, stop: impl Future<Output = ()>) {
    let (mut stop, stopping, mut connections) =
        (pin!(stop), CancellationToken::new(), JoinSet::new());
    loop {
        tokio::select! {
            (stream, peer) = Listener::accept(&mut listener), if connections.len() < MAX_CONNECTIONS => {
                let routes = routes.clone().layer(Extension(Peer(peer)));
                connections.spawn(converse(stream, routes, stopping.clone()));
            }
            Some(_) = connections.join_next() => {}
            () = &mut stop => break,
        }
    }
    drop(listener);
    stopping.cancel();
    let _ = timeout(STOP_TIMEOUT, connections.join_all()).await;
}

async fn converse(stream: TcpStream, routes: Router, stopping: CancellationToken) {
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
    );
    // An error means that the client left or was too slow, which needs no action.
    tokio::select! {
        _ = connection.as_mut() => return,
        () = sleep(LIFETIME) => {}
        () = stopping.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = timeout(LIFETIME, connection).await;
}
