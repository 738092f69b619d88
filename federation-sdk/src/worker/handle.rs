//! Steers a worker from outside, and shows its state.

use std::sync::Arc;

use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::observe::ConnectionState;

/// What the application has asked of a worker.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Orders {
    pub paused: bool,
    /// When it was first asked to stop.
    pub stop: Option<Instant>,
    /// Stop without waiting for the job in hand.
    pub at_once: bool,
}

/// Steers a [`Worker`](crate::Worker) or a [`WorkerGroup`](crate::WorkerGroup) from elsewhere. Every call returns at
/// once, with no round trip to the broker.
#[derive(Debug, Clone)]
pub struct WorkerHandle(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    orders: watch::Sender<Orders>,
    /// One for each queue.
    states: watch::Sender<Vec<ConnectionState>>,
    stopping: CancellationToken,
}

impl WorkerHandle {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Takes no new job until [`resume`](Self::resume). The jobs in hand
    /// finish. A pause holds across reconnects. It is separate from the fleet's
    /// `fedctl pause`: lifting one leaves the other.
    pub fn pause(&self) {
        self.0.orders.send_modify(|orders| orders.paused = true);
    }

    /// Takes jobs again.
    pub fn resume(&self) {
        self.0.orders.send_modify(|orders| orders.paused = false);
    }

    /// Whether a pause was asked for through this handle.
    pub fn is_paused(&self) -> bool {
        self.0.orders.borrow().paused
    }

    /// Takes no new job, and ends the worker after the jobs in hand or its grace.
    pub fn stop(&self) {
        self.0.orders.send_modify(|orders| _ = orders.stop.get_or_insert_with(Instant::now));
        self.0.stopping.cancel();
    }

    /// Ends the worker now. The jobs in hand go back with no attempt spent.
    pub fn stop_now(&self) {
        self.stop();
        self.0.orders.send_modify(|orders| orders.at_once = true);
    }

    /// The state of the connection. A group is connected only if each of its queues is.
    pub fn connection_state(&self) -> ConnectionState {
        let states = self.0.states.borrow();
        let worst = states.iter().find(|state| **state != ConnectionState::Connected);
        worst.or(states.first()).copied().unwrap_or_default()
    }

    /// Connected and not stopping. A paused or holding worker is still ready.
    pub fn is_ready(&self) -> bool {
        self.connection_state() == ConnectionState::Connected && !self.is_stopping()
    }

    /// Whether the worker has been asked to stop.
    pub fn is_stopping(&self) -> bool {
        self.0.stopping.is_cancelled()
    }

    /// Cancelled once the worker has been asked to stop.
    pub(super) fn stopping(&self) -> &CancellationToken {
        &self.0.stopping
    }

    pub(super) fn orders(&self) -> watch::Receiver<Orders> {
        self.0.orders.subscribe()
    }

    pub(super) fn add_queue(&self) -> QueueState {
        let index = self.0.states.borrow().len();
        self.0.states.send_modify(|states| states.push(ConnectionState::Disconnected));
        QueueState { handle: self.clone(), index }
    }

    pub(super) fn set_disconnected(&self) {
        self.0.states.send_modify(|states| states.fill(ConnectionState::Disconnected));
    }
}

/// One queue's part of a handle's state.
#[derive(Clone)]
pub(super) struct QueueState {
    handle: WorkerHandle,
    index: usize,
}

impl QueueState {
    pub(super) fn get(&self) -> ConnectionState {
        self.handle.0.states.borrow()[self.index]
    }

    /// Returns the state that it had.
    pub(super) fn replace(&self, mut state: ConnectionState) -> ConnectionState {
        self.handle
            .0
            .states
            .send_modify(|states| std::mem::swap(&mut states[self.index], &mut state));
        state
    }
}
