//! A second handle on the socket under lapin. Shutting it ends lapin's thread in
//! any state, even while a blocked or silent broker would never answer a close.

use std::{
    io,
    net::{Shutdown, TcpStream},
    time::Duration,
};

use socket2::{SockRef, TcpKeepalive};

/// TCP keepalive. A blocked connection cannot send requests, so only TCP can detect that
/// the host has gone. The probes also keep an idle connection's NAT entry alive.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));

pub(in crate::amqp) struct SocketHandle {
    socket: TcpStream,
    /// The broker's host and port.
    pub host: String,
}

impl SocketHandle {
    pub(in crate::amqp) fn new(socket: TcpStream, host: String) -> io::Result<Self> {
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(Self { socket, host })
    }

    pub(in crate::amqp) fn shut_down(&self) {
        // It fails only if the socket is closed already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Drop for SocketHandle {
    fn drop(&mut self) {
        self.shut_down();
    }
}
