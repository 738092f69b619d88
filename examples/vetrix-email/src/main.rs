//! An email queue with Postgres as the truth and the broker optional.

mod bus;
mod config;
mod consumer;
mod courier;
mod deliveries;
mod events;
mod http;
mod mail;
mod management;
mod poller;
mod settings;
mod smtp;

use std::{net::SocketAddr, process::ExitCode, sync::Arc};

use anyhow::{Context, Result};
use clap::Parser;
use federation_sdk::{StopSignals, Telemetry};
use tokio::sync::watch;

use crate::{bus::Bus, config::AppConfig, courier::Courier};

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
                http::Gate::new(&config::required("VETRIX_ADMIN_TOKEN")?),
                tokio::net::TcpListener::bind(address).await,
            );
            Some((gate, listener.with_context(|| format!("cannot listen on {address}"))?))
        }
        None => None,
    };
    let smtp = smtp::Smtp::new(&config::required("SMTP_URL")?, config::optional("SMTP_PASSWORD"))?;
    let database = deliveries::connect(&config::required("DATABASE_URL")?).await?;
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

    let mut signals = StopSignals::listen()?;
    let (stop, stopping) = watch::channel(false);
    let serving = async {
        let Some((gate, listener)) = front else { return Ok(()) };
        tracing::info!(address = %listener.local_addr()?, "vetrix: listening");
        let mut stopping = stopping.clone();
        let stopped = async move { _ = stopping.changed().await };
        axum::serve(listener, http::routes(gate, courier.clone(), bus.clone()))
            .with_graceful_shutdown(stopped)
            .await
    };
    let ending = async {
        signals.next().await;
        stop.send_replace(true);
        if let Some(bus) = &bus {
            bus.stop().await;
        }
    };
    let (served, (), ()) = tokio::join!(serving, poller::run(&courier, stopping.clone()), ending);
    courier.finish_inline_sends().await;
    Ok(served?)
}
