//! A site's workers, as `fedctl workers` shows them.

use serde_json::Value;

use crate::{Site, until};

impl Site {
    pub async fn workers(&self) -> Vec<Value> {
        self.fedctl("workers --json").await.exits(0).lines()
    }

    /// Waits until the workers have exactly these states, in any order, and returns them.
    pub async fn until_workers(&self, states: &[&str]) -> Vec<Value> {
        let (mut wanted, mut workers) = (states.to_vec(), Vec::new());
        wanted.sort_unstable();
        until(&format!("the workers are {states:?}"), async || {
            workers = self.workers().await;
            let mut found: Vec<_> = workers.iter().flat_map(|it| it["state"].as_str()).collect();
            found.sort_unstable();
            found == wanted
        })
        .await;
        workers
    }
}
