//! An email queue with Postgres as the truth and the broker optional.

mod bus;
mod config;
mod consumer;
mod courier;
mod database;
mod deliveries;
mod events;
mod http;
mod mail;
mod management;
mod poller;
mod reports;
mod settings;
mod smtp;

use std::{net::SocketAddr, pin::pin, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;
use federation_sdk::{StopSignals, Telemetry};
use tokio::time::{sleep, timeout};

use crate::{
    bus::Bus,
    config::AppConfig,
    courier::{Courier, Phase},
};

/// How long a stop waits for aborted sends to be recorded.
const LAST_WRITES: Duration = Duration::from_secs(5);

/// Sends an application's email, and loses none. See the README for its settings
#[derive(Parser)]
enum Cli {
    /// Run the API, the admin pages, the consumer and the poller
    Serve {
        /// The address to listen on
        #[arg(long, env = "VETRIX_LISTEN", default_value = "127.0.0.1:8025")]
        listen: SocketAddr,
    },
    /// Run only the consumer and the poller, as a replica
    Worker,
    /// Print the payload's JSON Schema
    Schema,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let listen = match Cli::parse() {
        Cli::Serve { listen } => Some(listen),
        Cli::Worker => None,
        Cli::Schema => {
            println!("{:#}", schemars::schema_for!(consumer::SendEmail).as_value());
            return Ok(ExitCode::SUCCESS);
        }
    };
    let config = AppConfig::load("app.toml")?;
    let _telemetry = Telemetry::init_with_error_log(&config.error_log)?;
    // Deprecated for lacking post-quantum ciphers. The alternative is a long C build.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(run(config, listen).await.map_or_else(
        |error| {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

async fn run(config: AppConfig, listen: Option<SocketAddr>) -> Result<()> {
    let front = match listen {
        Some(address) => {
            let (gate, listener) = (
                http::Gate::new(&config::required("VETRIX_ADMIN_TOKEN")?)?,
                tokio::net::TcpListener::bind(address).await,
            );
            Some((gate, listener.with_context(|| format!("cannot listen on {address}"))?))
        }
        None => None,
    };
    let smtp = smtp::Smtp::new(&config::required("SMTP_URL")?, config::optional("SMTP_PASSWORD"))?;
    let database = database::connect(&config::required("DATABASE_URL")?).await?;
    let courier = Arc::new(Courier::new(config, database, smtp));
    let bus = match (
        settings::load(&courier.database).await?.events_enabled(),
        config::optional("EVENTS_AMQP_URL"),
    ) {
        (true, Some(url)) => {
            Some(Arc::new(Bus::connect(&url, &courier).await.context("events: connect amqp bus")?))
        }
        _ => None,
    };

    let signals = StopSignals::listen()?;
    if let Some((_, listener)) = &front {
        tracing::info!(address = %listener.local_addr()?, "vetrix: listening");
    }
    let serving = async {
        if let Some((gate, listener)) = front {
            let routes = http::routes(gate, courier.clone(), bus.clone());
            http_server::serve(listener, routes, courier.reached(Phase::Draining)).await;
        }
    };
    tokio::join!(serving, send_until_stopped(signals, &courier, bus.as_deref()));
    Ok(())
}

/// Runs the poller until a signal, and then gives the emails in progress a limited time to
/// finish. A second signal ends that time.
async fn send_until_stopped(mut signals: StopSignals, courier: &Arc<Courier>, bus: Option<&Bus>) {
    tokio::select! {
        () = poller::run(courier) => {}
        () = signals.next() => {}
    }
    tracing::info!("vetrix: email retry worker stopping");
    if let Some(bus) = bus {
        bus.stop();
    }
    courier.enter(Phase::Draining);
    let mut drained = pin!(async {
        courier.direct_sends_ended().await;
        if let Some(bus) = bus {
            bus.stopped().await;
        }
    });
    tokio::select! {
        () = &mut drained => return,
        () = sleep(courier.config.claim_timeout * 2 / 3) => {}
        () = signals.next() => {}
    }
    courier.enter(Phase::Aborting);
    if timeout(LAST_WRITES, drained).await.is_err() {
        tracing::warn!("vetrix: stopping with emails still claimed; their claims will expire");
    }
}
