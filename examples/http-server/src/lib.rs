//! Serves the examples' routes, with a deadline on every wait for a client.
//!
//! `axum::serve` waits for a silent client without limit, even while it stops.
//! [`serve`] takes its place. Limits on a body's size are left to the routes.

mod body;
mod socket;

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use axum::{Router, middleware::from_fn_with_state, serve::Listener};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use crate::socket::Socket;

#[derive(Clone, Copy)]
struct Deadlines {
    /// How long a client may take over its headers, or pause within a body or a response.
    client: Duration,
    /// How long requests in progress may go on after the server is told to stop.
    stop: Duration,
}

/// Serves `routes` until `stop` completes, and returns at most 5 s after that.
///
/// A client has 20 s to send its headers. A request body gets status 408 if it pauses
/// for 20 s, or falls that far behind a rate of 1 KiB a second. A client that reads
/// none of its response for 20 s is disconnected.
pub async fn serve(listener: TcpListener, routes: Router, stop: impl Future<Output = ()>) {
    let deadlines = Deadlines { client: Duration::from_secs(20), stop: Duration::from_secs(5) };
    serve_with(deadlines, listener, routes, stop).await;
}

async fn serve_with(
    deadlines: Deadlines,
    mut listener: TcpListener,
    routes: Router,
    stop: impl Future<Output = ()>,
) {
    let routes = routes.layer(from_fn_with_state(deadlines.client, body::enforce_deadline));
    let (announce_stop, stopping) = watch::channel(());
    let (mut stop, mut connections) = (pin!(stop), JoinSet::new());
    loop {
        tokio::select! {
            // axum's `accept` waits and tries again after an error, such as too many open files.
            (stream, _) = Listener::accept(&mut listener) => {
                let (routes, stopping) = (routes.clone(), stopping.clone());
                connections.spawn(serve_connection(stream, routes, deadlines.client, stopping));
            }
            Some(_) = connections.join_next() => {}
            () = &mut stop => break,
        }
    }
    drop(listener);
    announce_stop.send_replace(());
    let all_closed = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(deadlines.stop, all_closed).await.is_err() {
        tracing::warn!(requests = connections.len(), "stopping with requests unfinished");
        connections.shutdown().await;
    }
}

async fn serve_connection(
    stream: TcpStream,
    routes: Router,
    timeout: Duration,
    mut stopping: watch::Receiver<()>,
) {
    let (routes, has_had_request) = (TowerToHyperService::new(routes), AtomicBool::new(false));
    let service = service_fn(|request| {
        has_had_request.store(true, Ordering::Relaxed);
        routes.call(request)
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(timeout)
            .serve_connection(TokioIo::new(Socket::new(stream, timeout)), service)
    );
    // An error here means that the client left or was too slow, which needs no action.
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = stopping.changed() => {}
    }
    // hyper would wait for the rest of a first request's headers, though no work has begun.
    if has_had_request.load(Ordering::Relaxed) {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

#[cfg(test)]
mod tests;
