//! A stand-in for a paid service. It enforces its own quota and keeps its own bill, which no fault of the fleet can touch.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use federation_sdk::{Context, JobError, JobId, Step};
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
    pub units: u64,
}

#[derive(Debug, Clone)]
pub struct Charge {
    pub request: Request,
    pub at: SystemTime,
    /// The calls that were in flight with it, itself included.
    pub in_flight: usize,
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
    pub limit: Option<String>,
    pub limit_key: Option<String>,
    pub units: u64,
    pub estimate: Option<f64>,
    /// What it does after it has been charged, and before it returns.
    pub meanwhile: Box<Act>,
}

impl Call {
    pub fn under(self, limit: &str, units: u64) -> Self {
        Self { limit: Some(limit.into()), units, ..self }
    }

    pub fn doing(self, act: Act) -> Self {
        Self { meanwhile: act.into(), ..self }
    }
}

impl From<Call> for Act {
    fn from(call: Call) -> Self {
        Self::Step(call)
    }
}

/// What the provider takes. It answers any other call with 429.
#[derive(Debug, Clone, Copy, Default)]
pub enum Quota {
    #[default]
    Unlimited,
    AtOnce(usize),
    /// So many units in any period.
    Window(u64, Duration),
    /// A token bucket of so many units, which fills in one period.
    Bucket(u64, Duration),
}

#[derive(Default)]
struct Books {
    bill: Vec<Charge>,
    quota: Quota,
    call_time: Duration,
    retry_after: Duration,
    in_flight: usize,
    /// The units that the bucket lacked at the last call.
    drained: f64,
    refusals: usize,
}

impl Books {
    /// Returns the call's receipt, if it is taken.
    fn charge(&mut self, request: Request) -> Option<usize> {
        let (at, units) = (SystemTime::now(), request.units);
        let age = |charge: &Charge| at.duration_since(charge.at).unwrap_or_default();
        let has_room = match self.quota {
            Quota::Unlimited => true,
            Quota::AtOnce(most) => self.in_flight < most,
            Quota::Window(most, period) => {
                self.bill
                    .iter()
                    .rev()
                    .take_while(|it| age(it) < period)
                    .map(|it| it.request.units)
                    .sum::<u64>()
                    + units
                    <= most
            }
            Quota::Bucket(most, period) => {
                let refill = self
                    .bill
                    .last()
                    .map_or(0.0, |last| age(last).div_duration_f64(period) * most as f64);
                let drained = (self.drained - refill).max(0.0) + units as f64;
                (drained <= most as f64).then(|| self.drained = drained).is_some()
            }
        };
        self.refusals += usize::from(!has_room);
        has_room.then(|| {
            self.in_flight += 1;
            self.bill.push(Charge { request, at, in_flight: self.in_flight });
            self.bill.len()
        })
    }
}

pub struct Provider {
    port: u16,
    books: Arc<Mutex<Books>>,
    _stop: oneshot::Sender<()>,
}

impl Provider {
    /// It has a thread of its own, because booting a broker blocks the test's.
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, books, (_stop, stop)) =
            (listener.local_addr().unwrap().port(), Arc::default(), oneshot::channel());
        let charges = Arc::clone(&books);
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
        Self { port, books, _stop }
    }

    pub fn call(&self, name: impl ToString) -> Call {
        let (name, meanwhile) = (name.to_string(), Act::Succeed.into());
        let (input, bytes, cache_ms, limit, limit_key, units, estimate) = <_>::default();
        Call {
            port: self.port,
            name,
            input,
            bytes,
            cache_ms,
            limit,
            limit_key,
            units,
            estimate,
            meanwhile,
        }
    }

    /// Makes a call for a handler that is not the drill.
    pub async fn charge(&self, ctx: &Context, name: &str, step: &Step) -> Result<String, JobError> {
        let request = Request {
            job: ctx.id(),
            step: name.into(),
            idempotency_key: step.idempotency_key(),
            units: 0,
        };
        ask(self.port, &request).await
    }

    pub fn set(&self, quota: Quota, call_time: Duration) {
        let mut books = self.books.lock().unwrap();
        (books.quota, books.call_time) = (quota, call_time);
    }

    pub fn set_retry_after(&self, wait: Duration) {
        self.books.lock().unwrap().retry_after = wait;
    }

    pub fn refusals(&self) -> usize {
        self.books.lock().unwrap().refusals
    }

    pub fn bill(&self) -> Vec<Charge> {
        self.books.lock().unwrap().bill.clone()
    }

    /// The step of each call, in order.
    pub fn steps(&self) -> Vec<String> {
        self.bill().into_iter().map(|it| it.request.step).collect()
    }

    pub async fn until_called(&self, calls: usize) {
        until(&format!("{calls} calls were made"), async || {
            self.books.lock().unwrap().bill.len() >= calls
        })
        .await;
    }
}

async fn answer(stream: TcpStream, books: Arc<Mutex<Books>>) -> Option<()> {
    let (mut stream, mut line) = (BufReader::new(stream), String::new());
    stream.read_line(&mut line).await.ok()?;
    let (receipt, call_time, retry_after) = {
        let mut books = books.lock().unwrap();
        (books.charge(serde_json::from_str(&line).ok()?), books.call_time, books.retry_after)
    };
    if receipt.is_some() {
        if !call_time.is_zero() {
            tokio::time::sleep(call_time).await;
        }
        books.lock().unwrap().in_flight -= 1;
    }
    let reply = receipt.map_or(format!("429 {}", retry_after.as_millis()), |it| it.to_string());
    stream.write_all((reply + "\n").as_bytes()).await.ok()
}

/// Makes a call, and returns its number on the bill.
pub(crate) async fn ask(port: u16, request: &Request) -> Result<String, JobError> {
    let (mut stream, mut reply) =
        (BufReader::new(TcpStream::connect(("127.0.0.1", port)).await?), String::new());
    stream.write_all((serde_json::to_string(request)? + "\n").as_bytes()).await?;
    stream.read_line(&mut reply).await?;
    match reply.trim().strip_prefix("429 ") {
        Some(wait) => {
            Err(JobError::throttled_for(Duration::from_millis(wait.parse()?), "HTTP 429"))
        }
        None => Ok(reply.trim().to_owned()),
    }
}
