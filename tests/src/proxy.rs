//! A TCP proxy that can cut or silence connections, to simulate network faults.

use std::{io, net::Ipv4Addr, sync::mpsc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
    sync::watch,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Sockets stay open and nothing passes, as when a cable is pulled.
    Silent,
    /// The open connections go silent and new ones work, as after a failover.
    OnlyNew,
    /// Every connection is closed at once.
    Refusing,
}

/// A loopback TCP proxy, on a thread of its own.
pub struct Proxy {
    pub port: u16,
    flow: watch::Sender<Flow>,
    accepted: watch::Receiver<u64>,
    sent: watch::Receiver<u64>,
    runtime: Option<Runtime>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (flow, (count, accepted)) = (watch::Sender::new(Flow::Open), watch::channel(0));
        let (flows, (bytes, sent)) = (flow.clone(), watch::channel(0));
        runtime.spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((client, _)) = listener.accept().await {
                count.send_modify(|count| *count += 1);
                tokio::spawn(relay(client, target, flows.subscribe(), bytes.clone()));
            }
        });
        Self { port, flow, accepted, sent, runtime: Some(runtime) }
    }

    /// Ends or silences the connections that are open, and treats new ones as `flow` says.
    /// Nothing that happens on them after this returns is passed on, not even a close.
    pub fn set(&self, flow: Flow) {
        // The proxy has one thread, so no relay is copying while this task runs on it.
        let flows = self.flow.clone();
        let (done, changed) = mpsc::channel();
        self.runtime.as_ref().unwrap().spawn(async move { done.send(flows.send_replace(flow)) });
        changed.recv_timeout(Duration::from_secs(120)).expect("the proxy's thread is stuck");
    }

    pub fn cut(&self) {
        self.set(Flow::Open);
    }

    pub fn accepted(&self) -> u64 {
        *self.accepted.borrow()
    }

    /// The bytes that its clients have sent to the server.
    pub fn sent(&self) -> u64 {
        *self.sent.borrow()
    }
}

async fn relay(
    mut client: TcpStream,
    target: u16,
    mut flow: watch::Receiver<Flow>,
    sent: watch::Sender<u64>,
) -> Option<()> {
    let mut server = None;
    if matches!(*flow.borrow_and_update(), Flow::Open | Flow::OnlyNew) {
        let server = server.insert(TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await.ok()?);
        client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
        tokio::select! {
            // A change of flow comes first, or a close that followed it could still pass.
            biased;
            _ = flow.changed() => {}
            _ = copy_both_ways(&mut client, server, &sent) => return None,
        }
    }
    flow.wait_for(|flow| !matches!(flow, Flow::Silent | Flow::OnlyNew)).await.ok().map(drop)
}

async fn copy_both_ways(
    client: &mut TcpStream,
    server: &mut TcpStream,
    sent: &watch::Sender<u64>,
) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        let mut buffer = vec![0; 8192];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            sent.send_modify(|sent| *sent += length as u64);
            to_server.write_all(&buffer[..length]).await?;
        }
        to_server.shutdown().await
    };
    let answers = async {
        tokio::io::copy(&mut from_server, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(requests, answers).map(drop)
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
