//! Serves the `Client` of the Python and Node packages, on standard input and output.
//!
//! The package starts `fedctl client`, which first prints its version. Each line to it has an `id`
//! and a `request`, and gets a `value` or an `error`, in any order. A line with only an `id` gives
//! up that wait. A submit names a temporary file of records. A listing gets an `item` for each row,
//! from a process of its own. The process ends with its input.

mod failure;
mod request;

use std::{collections::HashMap, sync::OnceLock};

use anyhow::{Result, ensure};
use federation_sdk::{Config, internal::with_shared_pool};
use futures_util::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use self::{
    failure::Failure,
    request::{Request, Servers},
};
use super::protocol::json_line;
use crate::{ops::activity::Actor, output};

#[derive(Deserialize)]
struct Call {
    id: u64,
    /// Without one, the line ends the call that has this id.
    request: Option<Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    Version { version: &'static str },
    Item { id: u64, item: Box<RawValue> },
    Value { id: u64, value: Box<RawValue> },
    Error { id: u64, error: Failure },
}

fn send(answer: &Answer) -> Result<()> {
    output::raw(json_line(answer)?.as_bytes())?;
    ensure!(!output::is_closed(), "the client has gone");
    Ok(())
}

/// Answers requests side by side, until its input ends.
pub async fn serve_producer(actor: Actor) -> Result<()> {
    send(&Answer::Version { version: env!("CARGO_PKG_VERSION") })?;
    let servers = OnceLock::new();
    let answer = async |id, request: Box<RawValue>| {
        let request: Request = serde_path_to_error::deserialize(
            &mut serde_json::Deserializer::from_str(request.get()),
        )?;
        let connect = || {
            Config::from_env().map(|config| Servers::new(with_shared_pool(config), actor.clone()))
        };
        let servers = servers.get_or_init(connect).as_ref().map_err(Clone::clone)?;
        request.answer(servers, |item| send(&Answer::Item { id, item })).await
    };
    let (mut lines, mut answering) = (BufReader::new(stdin()).lines(), FuturesUnordered::new());
    let mut open = HashMap::<u64, AbortHandle>::new();
    loop {
        tokio::select! {
            line = lines.next_line() => {
                let Some(line) = line? else { return Ok(()) };
                match serde_json::from_str(&line)? {
                    Call { id, request: Some(request) } => {
                        let answer = answer(id, request);
                        let (answer, handle) = abortable(async move { (id, answer.await) });
                        answering.push(answer);
                        open.insert(id, handle);
                    }
                    Call { id, request: None } => open.remove(&id).into_iter().for_each(|it| it.abort()),
                }
            }
            Some(answered) = answering.next() => if let Ok((id, result)) = answered {
                open.remove(&id);
                send(&match result {
                    Ok(value) => Answer::Value { id, value },
                    Err(error) => Answer::Error { id, error: Failure::of(&error) },
                })?;
            },
        }
    }
}
