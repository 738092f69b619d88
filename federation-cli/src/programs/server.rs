//! Runs a program, and serves its socket for as long as it lives.

use std::{io, pin::pin, time::Duration};

use federation_sdk::{JobError, Program, ProgramOutput, internal::run_program_until};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    time::sleep,
};

use super::{
    protocol::{Code, MAX_LINE_BYTES, Reply, SOCKET_VARIABLE, json_line},
    requests::Connection,
    run::when_set,
    session::Session,
    socket::SocketFile,
};

/// Further connections wait until one of these closes.
const MAX_CONNECTIONS: usize = 1024;
/// How long a connection may stay silent or unread once its program has ended.
const DRAIN_DEADLINE: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Runs the program until it ends or its session has it killed.
pub(super) async fn run_program(
    program: Program,
    input: &[u8],
    socket: Option<(SocketFile, UnixListener)>,
    session: &Session,
) -> Result<ProgramOutput, JobError> {
    let (file, listener) = socket.unzip();
    let path = file.as_ref().map(SocketFile::path).unwrap_or_default();
    let program = program.with_env(SOCKET_VARIABLE, path);
    let kill = when_set(&session.fault);
    let running = run_program_until(&program, input, &session.terminate, kill, session);
    let Some(listener) = listener else { return running.await };

    let mut serving = pin!(serve(listener, session));
    let output = tokio::select! {
        output = running => output,
        () = &mut serving => Err("the program's socket closed".into()),
    };
    session.exited.cancel();
    let output = output?;
    if output.status.success() {
        // The program may have sent requests just before it exited.
        tokio::select! {
            () = serving => {}
            _ = when_set(&session.fault) => {}
        }
    }
    let fault = session.fault.borrow().clone();
    fault.map_or(Ok(output), |cause| Err(cause.into()))
}

/// Returns once the program has ended and all that it sent has been answered.
async fn serve(listener: UnixListener, session: &Session) {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            () = session.exited.cancelled() => break,
            Some(()) = connections.next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => connections.push(serve_connection(stream, session)),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept the program's connection");
                    sleep(ACCEPT_RETRY).await;
                }
            },
        }
    }
    while connections.next().await.is_some() {}
    let Ok(listener) = listener.into_std() else { return };
    while let Ok(stream) = accept_waiting(&listener) {
        serve_connection(stream, session).await;
    }
}

/// Fails at once if no connection is waiting.
fn accept_waiting(listener: &std::os::unix::net::UnixListener) -> io::Result<UnixStream> {
    let (stream, _) = listener.accept()?;
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

/// Answers one request at a time, until the program closes the connection.
async fn serve_connection(stream: UnixStream, session: &Session) {
    let (mut stream, mut connection) = (BufReader::new(stream), Connection::default());
    loop {
        let (mut line, mut limited) = (Vec::new(), (&mut stream).take(MAX_LINE_BYTES as u64 + 1));
        let read = unless_abandoned(session, limited.read_until(b'\n', &mut line)).await;
        if line.is_empty() || read.is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) {
            return;
        } else if line.len() <= MAX_LINE_BYTES && line.trim_ascii().is_empty() {
            continue;
        }
        let reply = session
            .answer(&line, &mut connection)
            .await
            .unwrap_or_else(|error| Reply::Refused { error });
        let sending = async { stream.write_all(json_line(&reply)?.as_bytes()).await };
        if unless_abandoned(session, sending).await.is_err()
            && let Reply::Refused { error } = reply
            && error.code != Code::NoJob
        {
            // The program cannot know that its follow-up is lost, so its job must not be done.
            session.kill(format!("the program did not wait for a request that failed: {error}"));
        }
    }
}

/// A process that outlived the program could keep its connection open forever.
async fn unless_abandoned<T>(
    session: &Session,
    transfer: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let deadline = async {
        session.exited.cancelled().await;
        sleep(DRAIN_DEADLINE).await;
    };
    tokio::select! {
        biased;
        result = transfer => result,
        () = deadline => Err(io::ErrorKind::TimedOut.into()),
    }
}
