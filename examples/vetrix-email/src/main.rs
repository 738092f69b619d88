//! An email queue that keeps every email in Postgres, and can work without the broker.

mod bus;
mod config;
mod consumer;
mod database;
mod deliveries;
mod events;
mod http;
mod mailer;
mod message;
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
    mailer::{Mailer, Phase},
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
            println!("{}", federation_sdk::json_schema::<consumer::SendEmail>());
            return Ok(ExitCode::SUCCESS);
        }
    };
    let config = AppConfig::load("app.toml")?;
    let _telemetry = Telemetry::init_with_error_log(&config.error_log)?;
    // rustls deprecates ring for lacking post-quantum ciphers, but the other provider needs
    // a long C build.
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
    let server = match listen {
        Some(address) => {
            let (auth, listener) = (
                http::Auth::new(&config::required_variable("VETRIX_ADMIN_TOKEN")?)?,
                tokio::net::TcpListener::bind(address).await,
            );
            Some((auth, listener.with_context(|| format!("cannot listen on {address}"))?))
        }
        None => None,
    };
    let smtp = smtp::Smtp::new(
        &config::required_variable("SMTP_URL")?,
        config::optional_variable("SMTP_PASSWORD"),
    )?;
    let database = database::connect(&config::required_variable("DATABASE_URL")?).await?;
    let mailer = Arc::new(Mailer::new(config, database, smtp));
    let bus = match (
        settings::load(&mailer.database).await?.events_enabled(),
        config::optional_variable("EVENTS_AMQP_URL"),
    ) {
        (true, Some(url)) => {
            Some(Arc::new(Bus::connect(&url, &mailer).await.context("events: connect amqp bus")?))
        }
        _ => None,
    };

    let signals = StopSignals::listen()?;
    if let Some((_, listener)) = &server {
        tracing::info!(address = %listener.local_addr()?, "vetrix: listening");
    }
    let serving = async {
        if let Some((auth, listener)) = server {
            let routes = http::routes(auth, mailer.clone(), bus.clone());
            http_server::serve(listener, routes, mailer.reached(Phase::Draining)).await;
        }
    };
    tokio::join!(serving, send_until_stopped(signals, &mailer, bus.as_deref()));
    Ok(())
}

/// Runs the poller until a signal, and then gives the emails in progress a limited time to
/// finish. A second signal ends that time.
async fn send_until_stopped(mut signals: StopSignals, mailer: &Arc<Mailer>, bus: Option<&Bus>) {
    tokio::select! {
        () = poller::run(mailer) => {}
        () = signals.next() => {}
    }
    tracing::info!("vetrix: email retry worker stopping");
    if let Some(bus) = bus {
        bus.stop();
    }
    mailer.enter(Phase::Draining);
    let mut drained = pin!(async {
        mailer.direct_sends_ended().await;
        if let Some(bus) = bus {
            bus.stopped().await;
        }
    });
    tokio::select! {
        () = &mut drained => return,
        () = sleep(mailer.config.claim_timeout * 2 / 3) => {}
        () = signals.next() => {}
    }
    mailer.enter(Phase::Aborting);
    if timeout(LAST_WRITES, drained).await.is_err() {
        tracing::warn!("vetrix: stopping with emails still claimed; their claims will expire");
    }
}
