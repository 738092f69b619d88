//! An HTTP server for probes and scrapes that no client can hold up.

use std::{collections::VecDeque, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    net::TcpListener,
    task::JoinHandle,
    time::{sleep, timeout},
};

/// The time that a connection has to send its one request and read the answer.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);
/// Without a limit, idle clients could take the descriptors that the worker needs.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 32 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(super) async fn serve(listener: TcpListener, routes: Router) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // The process may be out of descriptors, which an immediate retry would not mend.
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest connection makes room, so that stalled clients cannot lock out a probe.
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone()));
        connections.push_back(tokio::spawn(timeout(CONNECTION_DEADLINE, connection)));
    }
}
