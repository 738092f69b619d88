//! Tokio's reactor with [`FilteredStream`] as its stream type. A custom reactor is the
//! only way to give lapin our own stream.

use std::{
    io::{self, Read, Write},
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd},
    time::{Duration, Instant},
};

use async_rs::{Runtime, Tokio, traits::Reactor, util::RuntimeParts};
use futures_util::{AsyncRead, AsyncWrite, Stream};

use super::stream::FilteredStream;

pub(in crate::amqp) fn tokio() -> Tokio {
    Tokio::default().with_handle(crate::runtime::handle().clone())
}

pub(in crate::amqp) fn runtime() -> Runtime<RuntimeParts<Tokio, FilteredReactor>> {
    Runtime::new(RuntimeParts::new(tokio(), FilteredReactor(tokio())))
}

#[derive(Debug, Clone)]
pub(in crate::amqp) struct FilteredReactor(Tokio);

impl Reactor for FilteredReactor {
    type TcpStream = FilteredStream;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn register<H: Read + Write + AsFd + AsRawFd + Send + 'static>(
        &self,
        socket: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        self.0.register(socket)
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<FilteredStream>> + Send + 'static {
        // The dialer opens the socket itself and hands it to lapin.
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
