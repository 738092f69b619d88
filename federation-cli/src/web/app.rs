//! What all requests share.

use std::sync::Arc;

use anyhow::Result;
use federation_sdk::{Config, JobId};
use minijinja::Environment;

use super::{
    cache::Cache, options::Options, readings::Readings, selections::Selections,
    sign_outs::SignOuts, templates,
};
use crate::ops::{
    dlq::{Actions, Snapshots},
    enqueue::Enqueuer,
    health::Servers,
    jobs::JobHistory,
};

pub struct App {
    pub(super) options: Options,
    pub(super) config: Config,
    pub(super) templates: Environment<'static>,
    pub(super) readings: Readings,
    pub(super) snapshots: Snapshots,
    pub(super) actions: Actions,
    pub(super) enqueuer: Enqueuer,
    pub(super) jobs: Cache<JobId, Vec<JobHistory>>,
    pub(super) selections: Selections,
    pub(super) sign_outs: SignOuts,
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
            enqueuer: Enqueuer::new(&config),
            selections: <_>::default(),
            sign_outs: SignOuts::new(&config),
            readings,
            snapshots,
            config,
            options,
        })
    }
}
