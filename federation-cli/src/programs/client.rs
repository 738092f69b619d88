//! The program's end of the socket, for `fedctl emit`.

use std::{collections::HashSet, env, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::protocol::{
    Loaded, RUN_VARIABLE, Refusal, SOCKET_VARIABLE, Saved, Status, VERSION, json_line,
};
use crate::input::{Record, Spool};

const PUBLISH_CONNECTIONS: u64 = 16;
const STATUS_DEADLINE: Duration = Duration::from_secs(2);

/// A request waits for as long as its job does. The worker ends both.
pub struct Client {
    stream: BufReader<UnixStream>,
    run: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Op<'a> {
    Status,
    Publish { queue: &'a str, payload: &'a RawValue, key: Option<&'a str>, delay_ms: u64 },
    LoadCheckpoint,
    SaveCheckpoint { checkpoint: &'a RawValue },
}

/// The batch of the job that this process is part of, if there is one.
pub async fn enclosing_batch() -> Option<String> {
    let asking = async { Client::from_env().await?.ask::<Status>(Op::Status).await };
    timeout(STATUS_DEADLINE, asking).await.ok()?.ok()?.batch
}

impl Client {
    pub async fn from_env() -> Result<Self> {
        let path = env::var_os(SOCKET_VARIABLE).context(
            "this is not inside a job: `fedctl emit` is for a program that `fedctl work` runs, \
             and FED_SOCKET is not set. To publish from elsewhere, use `fedctl publish`",
        )?;
        ensure!(!path.is_empty(), "the worker could not make this job's socket: its log says why");
        let stream = UnixStream::connect(&path).await.with_context(|| {
            format!("cannot reach the worker at {}, so the job may have ended", path.display())
        })?;
        let run = env::var(RUN_VARIABLE).ok().filter(|token| !token.is_empty());
        Ok(Self { stream: BufReader::new(stream), run })
    }

    /// Publishes several records at a time, because each waits for its own confirm.
    pub async fn publish_all(self, spool: Spool, delay: Duration) -> Result<()> {
        let (count, delay_ms) = (spool.count, delay.as_millis().try_into().unwrap_or(u64::MAX));
        let mut clients = vec![self];
        for _ in 1..count.min(PUBLISH_CONNECTIONS) {
            clients.push(Self::from_env().await?);
        }
        let mut records = (1u64..).zip(spool.records()).peekable();
        while records.peek().is_some() {
            let (mut keys, mut sends) = (HashSet::new(), Vec::new());
            for client in &mut clients {
                // A repeated key waits for the next round, so that a batch keeps its first payload.
                let next = records.next_if(|(_, record)| match record {
                    Ok(Record::Payload { key: Some(key), .. }) => keys.insert(key.clone()),
                    _ => true,
                });
                let Some((number, record)) = next else { break };
                sends.push(async move {
                    let sent = client.publish(record?, delay_ms).await;
                    sent.with_context(|| format!("record {number} of {count}"))
                });
            }
            // Every reply is awaited, since a failure that reaches nobody would fail the job.
            join_all(sends).await.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn publish(&mut self, record: Record, delay_ms: u64) -> Result<()> {
        let Record::Payload { queue, key, payload } = &record else {
            bail!("a whole envelope cannot be a follow-up");
        };
        let op = Op::Publish { queue, payload: &payload.0, key: key.as_deref(), delay_ms };
        self.ask::<IgnoredAny>(op).await.map(drop)
    }

    pub async fn load_checkpoint(&mut self) -> Result<Option<Box<RawValue>>> {
        Ok(self.ask::<Loaded>(Op::LoadCheckpoint).await?.checkpoint)
    }

    /// Returns whether the checkpoint is kept, which takes a database.
    pub async fn save_checkpoint(&mut self, checkpoint: &RawValue) -> Result<bool> {
        Ok(self.ask::<Saved>(Op::SaveCheckpoint { checkpoint }).await?.kept)
    }

    async fn ask<T: DeserializeOwned>(&mut self, op: Op<'_>) -> Result<T> {
        #[derive(Serialize)]
        struct Request<'a> {
            v: u64,
            run: Option<&'a str>,
            #[serde(flatten)]
            op: Op<'a>,
        }
        #[derive(Deserialize)]
        struct AnyReply {
            error: Option<Refusal>,
        }
        const CLOSED: &str = "the worker closed the socket, so the job has ended";

        let request = json_line(&Request { v: VERSION, run: self.run.as_deref(), op })?;
        self.stream.write_all(request.as_bytes()).await.context(CLOSED)?;
        let mut reply = String::new();
        ensure!(self.stream.read_line(&mut reply).await.context(CLOSED)? > 0, CLOSED);
        match serde_json::from_str::<AnyReply>(&reply)?.error {
            Some(refusal) => Err(refusal.into()),
            None => Ok(serde_json::from_str(&reply)?),
        }
    }
}
