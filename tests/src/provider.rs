//! A stand-in for a paid service. It keeps its own bill, which no fault of the fleet can touch.

use std::{
    sync::{Arc, Mutex},
    time::SystemTime,
};

use federation_sdk::JobId;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::oneshot,
};

use crate::{Act, until};

/// What one call costs.
pub const PRICE: f64 = 0.001;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub job: JobId,
    pub step: String,
    pub idempotency_key: String,
}

#[derive(Debug, Clone)]
pub struct Charge {
    pub request: Request,
    pub at: SystemTime,
}

/// A step of the drill that calls the provider.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub port: u16,
    pub name: String,
    pub input: String,
    /// How large its value is.
    pub bytes: usize,
    pub cache_ms: Option<u64>,
    /// What it does after it has been charged, and before it returns.
    pub meanwhile: Box<Act>,
}

impl Call {
    pub fn doing(self, act: Act) -> Self {
        Self { meanwhile: act.into(), ..self }
    }
}

impl From<Call> for Act {
    fn from(call: Call) -> Self {
        Self::Step(call)
    }
}

pub struct Provider {
    port: u16,
    bill: Arc<Mutex<Vec<Charge>>>,
    _stop: oneshot::Sender<()>,
}

impl Provider {
    /// It has a thread of its own, because booting a broker blocks the test's.
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, bill, (_stop, stop)) =
            (listener.local_addr().unwrap().port(), Arc::default(), oneshot::channel());
        let charges = Arc::clone(&bill);
        let serving = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            let accepting = async {
                loop {
                    tokio::spawn(answer(listener.accept().await.unwrap().0, Arc::clone(&charges)));
                }
            };
            tokio::select! { _ = stop => {}, () = accepting => {} }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(serving));
        Self { port, bill, _stop }
    }

    pub fn call(&self, name: impl ToString) -> Call {
        let (name, meanwhile) = (name.to_string(), Act::Succeed.into());
        Call { port: self.port, name, input: String::new(), bytes: 0, cache_ms: None, meanwhile }
    }

    pub fn bill(&self) -> Vec<Charge> {
        self.bill.lock().unwrap().clone()
    }

    /// The step of each call, in order.
    pub fn steps(&self) -> Vec<String> {
        self.bill().into_iter().map(|it| it.request.step).collect()
    }

    pub async fn until_called(&self, calls: usize) {
        until(&format!("{calls} calls were made"), async || {
            self.bill.lock().unwrap().len() >= calls
        })
        .await;
    }
}

async fn answer(stream: TcpStream, bill: Arc<Mutex<Vec<Charge>>>) -> Option<()> {
    let (mut stream, mut line) = (BufReader::new(stream), String::new());
    stream.read_line(&mut line).await.ok()?;
    let charge = Charge { request: serde_json::from_str(&line).ok()?, at: SystemTime::now() };
    let receipt = {
        let mut bill = bill.lock().unwrap();
        bill.push(charge);
        bill.len()
    };
    stream.write_all(format!("{receipt}\n").as_bytes()).await.ok()
}

/// Makes a call, and returns its number on the bill.
pub(crate) async fn ask(port: u16, request: &Request) -> std::io::Result<String> {
    let (mut stream, mut receipt) =
        (BufReader::new(TcpStream::connect(("127.0.0.1", port)).await?), String::new());
    stream.write_all((serde_json::to_string(request)? + "\n").as_bytes()).await?;
    stream.read_line(&mut receipt).await?;
    Ok(receipt.trim().to_owned())
}
