use std::{convert::Infallible, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    routing::{get, post},
};
use futures_util::stream;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use crate::{Deadlines, serve_with};

const SHORT: Duration = Duration::from_millis(200);
const NEVER: Duration = Duration::from_secs(3600);
/// The server answers `Expect` once the route has begun to read the body.
const UPLOAD: &str = "POST / HTTP/1.1\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\n";

struct Server {
    port: u16,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Server {
    async fn start(deadlines: Deadlines, routes: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, (stop, stopped)) = (listener.local_addr().unwrap().port(), oneshot::channel());
        let routes = routes.route("/", post(async |body: Bytes| body));
        let stopped = async { _ = stopped.await };
        Self { port, stop, task: tokio::spawn(serve_with(deadlines, listener, routes, stopped)) }
    }

    async fn send(&self, request: &str) -> TcpStream {
        let mut client = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        client.write_all(request.as_bytes()).await.unwrap();
        client
    }

    async fn begin_upload(&self) -> TcpStream {
        let mut client = self.send(UPLOAD).await;
        let mut reply = *b"HTTP/1.1 100 Continue\r\n\r\n";
        soon(client.read_exact(&mut reply)).await.unwrap();
        client
    }
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("the wait has no deadline")
}

async fn read_until_closed(mut client: impl AsyncReadExt + Unpin) -> String {
    let mut reply = Vec::new();
    // A reset counts as closed too.
    let _ = soon(client.read_to_end(&mut reply)).await;
    String::from_utf8(reply).unwrap()
}

#[tokio::test]
async fn a_client_that_falls_silent_is_disconnected() {
    let server = Server::start(Deadlines { client: SHORT, stop: NEVER }, Router::new()).await;
    for (request, status) in [
        ("", None),
        ("POST / HT", None),
        ("POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\nab", Some("408")),
        ("POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\nabcd", Some("200")),
    ] {
        let reply = read_until_closed(server.send(request).await).await;
        assert_eq!(reply.split(' ').nth(1), status, "{request}");
    }
}

#[tokio::test]
async fn a_body_that_trickles_gets_408() {
    let server = Server::start(Deadlines { client: SHORT, stop: NEVER }, Router::new()).await;
    let client = server.send("POST / HTTP/1.1\r\nContent-Length: 100000\r\n\r\n").await;
    let (reader, mut writer) = client.into_split();
    tokio::spawn(async move {
        let mut pace = tokio::time::interval(SHORT / 10);
        while writer.write_all(b"a").await.is_ok() {
            pace.tick().await;
        }
    });
    assert!(read_until_closed(reader).await.starts_with("HTTP/1.1 408"));
}

#[tokio::test]
async fn a_client_that_does_not_read_is_disconnected() {
    // The response owns the only sender, so the channel closes when the response is dropped.
    let (sender, mut receiver) = mpsc::channel::<()>(1);
    let sender = std::sync::Arc::new(std::sync::Mutex::new(Some(sender)));
    let endless = async move || {
        let sender = sender.lock().unwrap().take();
        Body::from_stream(stream::repeat_with(move || {
            let _ = &sender;
            Ok::<_, Infallible>(vec![0; 65_536])
        }))
    };
    let routes = Router::new().route("/endless", get(endless));
    let server = Server::start(Deadlines { client: SHORT, stop: NEVER }, routes).await;
    let _client = server.send("GET /endless HTTP/1.1\r\n\r\n").await;
    assert_eq!(soon(receiver.recv()).await, None);
}

#[tokio::test]
async fn a_stop_finishes_requests_in_progress_and_waits_for_no_idle_client() {
    let server = Server::start(Deadlines { client: NEVER, stop: NEVER }, Router::new()).await;
    let idle = server.send("POST / HTTP/1.1\r\nContent-Length: 0\r\n\r\n").await;
    soon(idle.readable()).await.unwrap();
    let mut upload = server.begin_upload().await;
    server.stop.send(()).unwrap();
    assert!(read_until_closed(idle).await.starts_with("HTTP/1.1 200"));
    upload.write_all(b"abcd").await.unwrap();
    assert!(read_until_closed(upload).await.ends_with("abcd"));
    soon(server.task).await.unwrap();
}

#[tokio::test]
async fn a_stop_gives_up_on_a_request_that_does_not_end() {
    let server = Server::start(Deadlines { client: NEVER, stop: SHORT }, Router::new()).await;
    let upload = server.begin_upload().await;
    server.stop.send(()).unwrap();
    soon(server.task).await.unwrap();
    assert_eq!(read_until_closed(upload).await, "");
}
