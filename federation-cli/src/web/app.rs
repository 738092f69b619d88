//! What all requests share.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::Result;
use federation_sdk::{Config, JobId};
use minijinja::Environment;

use super::{
    cache::Cache, links::BasePath, origin::HostName, readings::Readings, redact::Payloads,
    session::Token, templates,
};
use crate::ops::{
    dlq::{Actions, Snapshots},
    health::Servers,
    jobs::JobHistory,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Full,
    ReadOnly,
}

pub struct Options {
    /// Where the server listens.
    pub address: SocketAddr,
    pub token: Token,
    pub base_path: BasePath,
    pub allowed_hosts: Vec<HostName>,
    pub access: Access,
    pub payloads: Payloads,
    /// The definitions that the doctor compares the broker with.
    pub definitions: Option<PathBuf>,
}

pub struct App {
    pub(super) options: Options,
    pub(super) config: Config,
    pub(super) templates: Environment<'static>,
    pub(super) readings: Readings,
    pub(super) snapshots: Snapshots,
    pub(super) actions: Actions,
    pub(super) jobs: Cache<JobId, Vec<JobHistory>>,
}

impl App {
    /// Connects to no server yet, so the dashboard starts while they are down.
    pub fn new(config: Config, options: Options) -> Result<Self> {
        let servers = Arc::new(Servers::new(config)?);
        let config = servers.config().clone();
        let (readings, snapshots) =
            (Readings::new(servers, options.definitions.clone()), Snapshots::new(&config));
        Ok(Self {
            templates: templates::compile(&options, &config)?,
            actions: Actions::new(&config, &snapshots),
            jobs: Cache::new(readings.generation()),
            readings,
            snapshots,
            config,
            options,
        })
    }
}
