//! Heartbeats go on whatever the handler does. These tests shorten them to 2 s.

use std::sync::{Arc, Mutex};

use federation_sdk::{Event, Worker, internal::dev::with_heartbeat};
use federation_tests::*;

/// Runs the jobs on this thread, and returns why the worker lost its connection, each time.
async fn losses_while_running(acts: Vec<Act>, slots: usize) -> Vec<String> {
    let (site, losses) = (Site::new().await, Arc::new(Mutex::new(Vec::new())));
    let (jobs, seen) = (site.publish_all(acts).await.len(), losses.clone());
    site.publish(Act::Succeed).await;
    let worker = Worker::new(with_heartbeat(site.config(), 2), site.drill()).with_slots(slots);
    let worker = worker.with_observer(move |event| {
        if let Event::ConnectionLost { error, .. } = event {
            seen.lock().unwrap().push(error.clone());
        }
    });
    worker.run_until(site.journal.until(Mark::Done, jobs + 1)).await.unwrap();
    assert_eq!(site.journal.count(Mark::Started), jobs + 1);
    losses.lock().unwrap().clone()
}

#[tokio::test]
async fn a_handler_that_blocks_its_only_thread_for_three_heartbeats_runs_once() {
    assert_eq!(losses_while_running(vec![Act::Block(6500)], 1).await, [""; 0]);
}

#[tokio::test]
async fn a_worker_too_busy_to_be_sent_heartbeats_keeps_its_connection() {
    assert_eq!(losses_while_running(vec![Act::Sleep(100); 70], 1).await, [""; 0]);
}

#[tokio::test]
async fn slots_whose_only_thread_is_blocked_for_three_heartbeats_run_once() {
    assert_eq!(losses_while_running(vec![Act::Block(1625); 4], 4).await, [""; 0]);
}
