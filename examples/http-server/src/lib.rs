//! Serves the examples' routes, with a deadline on every wait for a client.
//!
//! `axum::serve` waits for a silent client without limit, even while it stops.
//! [`serve`] takes its place. Limits on a body's size are left to the routes.

mod body;

use std::{
    future::{Ready, pending, ready},
    io,
    net::SocketAddr,
    pin::Pin,
    time::Duration,
};

use axum::{Router, middleware::from_fn_with_state};
use axum_server::{Handle, Server, accept::Accept};
use hyper_util::rt::TokioTimer;
use tokio::net::{TcpListener, TcpStream};
use tokio_io_timeout::TimeoutWriter;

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
    listener: TcpListener,
    routes: Router,
    stop: impl Future<Output = ()>,
) {
    let routes = routes.layer(from_fn_with_state(deadlines.client, body::enforce_deadline));
    let (handle, server) = (Handle::new(), Server::<SocketAddr>::from_listener(listener));
    let mut server = server.http1_only().handle(handle.clone()).acceptor(deadlines);
    server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(deadlines.client);
    let stopping = async {
        stop.await;
        handle.graceful_shutdown(Some(deadlines.stop));
        pending().await
    };
    tokio::select! {
        served = server.serve(routes.into_make_service()) => if let Err(error) = served {
            tracing::error!(%error, "cannot serve HTTP");
        },
        () = stopping => {}
    }
}

/// hyper has no deadline on writing a response.
impl<S> Accept<TcpStream, S> for Deadlines {
    type Stream = Pin<Box<TimeoutWriter<TcpStream>>>;
    type Service = S;
    type Future = Ready<io::Result<(Self::Stream, S)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(self.client));
        ready(Ok((Box::pin(stream), service)))
    }
}

#[cfg(test)]
mod tests;
