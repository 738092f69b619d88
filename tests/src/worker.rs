//! A worker in the test's own process, and the events that it emits.

use std::sync::{Arc, Mutex};

use federation_sdk::{Event, Outcome, Worker, WorkerHandle};
use tokio::task::JoinHandle;

use crate::until;

/// A kind of [`Event`] that a test waits for or counts.
#[derive(Debug, Clone, Copy)]
pub enum Seen<'a> {
    Connected,
    /// A first or a later connection, to this port.
    ConnectedTo(u16),
    ConnectionLost,
    ReconnectFailed,
    Reconnected,
    Holding,
    /// A job was settled, with any outcome.
    Finished,
    Done,
    Snoozed,
    Dead,
    SettleFailed,
    /// A job was settled or could not be, and its outcome has this name.
    Outcome(&'a str),
    /// The event or its outcome has an error that contains this text.
    Error(&'a str),
}

impl Seen<'_> {
    fn matches(self, event: &Event) -> bool {
        match (self, event) {
            (Self::Connected, Event::Connected { .. })
            | (Self::ConnectionLost, Event::ConnectionLost { .. })
            | (Self::ReconnectFailed, Event::ReconnectFailed { .. })
            | (Self::Reconnected, Event::Reconnected { .. })
            | (Self::Holding, Event::Holding { .. })
            | (Self::Finished, Event::JobFinished { .. })
            | (Self::Done, Event::JobFinished { outcome: Outcome::Done, .. })
            | (Self::Snoozed, Event::JobFinished { outcome: Outcome::Snoozed { .. }, .. })
            | (Self::Dead, Event::JobFinished { outcome: Outcome::Dead { .. }, .. })
            | (Self::SettleFailed, Event::SettleFailed { .. }) => true,
            (
                Self::ConnectedTo(port),
                Event::Connected { host, .. } | Event::Reconnected { host, .. },
            ) => host.ends_with(&format!(":{port}")),
            (
                Self::Outcome(name),
                Event::JobFinished { outcome, .. } | Event::SettleFailed { outcome, .. },
            ) => outcome.name() == name,
            (Self::Error(text), Event::JobFinished { outcome, .. }) => {
                outcome.error().is_some_and(|error| error.contains(text))
            }
            (
                Self::Error(text),
                Event::ConnectionLost { error, .. }
                | Event::ReconnectFailed { error, .. }
                | Event::SettleFailed { error, .. },
            ) => error.contains(text),
            _ => false,
        }
    }
}

pub struct Running {
    pub handle: WorkerHandle,
    events: Arc<Mutex<Vec<Event>>>,
    task: JoinHandle<()>,
}

impl Running {
    pub fn start(worker: Worker) -> Self {
        let events = Arc::new(Mutex::new(Vec::new()));
        let seen = events.clone();
        let worker = worker.with_observer(move |event| seen.lock().unwrap().push(event.clone()));
        let handle = worker.handle();
        let task =
            tokio::spawn(async { worker.run_until(std::future::pending::<()>()).await.unwrap() });
        Self { handle, events, task }
    }

    pub fn count(&self, kind: Seen<'_>) -> usize {
        self.events.lock().unwrap().iter().filter(|event| kind.matches(event)).count()
    }

    pub async fn until(&self, kind: Seen<'_>, count: usize) {
        until(&format!("{count} events are {kind:?}"), async || self.count(kind) >= count).await;
    }

    pub async fn stop(mut self) {
        self.handle.stop();
        (&mut self.task).await.unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let events = self.events.lock().unwrap();
            for event in &events[events.len().saturating_sub(12)..] {
                eprintln!("{:.400}", format!("{event:?}"));
            }
        }
        self.task.abort();
    }
}
