//! The gauges of the workers' states, which are read anew for each scrape.

use std::sync::Arc;

use federation_core::QueueName;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Labels, labels};
use crate::observe::{ConnectionState, Health};

const CONNECTION_STATES: [ConnectionState; 3] =
    [ConnectionState::Disconnected, ConnectionState::Connected, ConnectionState::Reconnecting];

type Gauges = Family<Labels, Gauge>;

pub(super) struct States {
    connections: Gauges,
    paused: Gauges,
    holding: Gauges,
    report_age: Gauges,
    silent: Gauges,
}

impl States {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let mut add = |name: &str, help: &str| {
            let gauges = Gauges::default();
            registry.register(name, help, gauges.clone());
            gauges
        };
        Self {
            connections: add("connection_state", "Workers in each state"),
            paused: add("paused", "Workers that are paused, by the fleet or by their handle"),
            holding: add("holding", "Workers that are holding for a dependency"),
            report_age: add("report_age_seconds", "Time since this process last reported"),
            silent: add("silent_workers", "Processes of the fleet that have stopped reporting"),
        }
    }

    pub(super) fn update(&self, workers: &[(QueueName, Arc<dyn Health>)]) {
        let Self { connections, paused, holding, report_age, silent } = self;
        [connections, paused, holding, report_age, silent].iter().for_each(|it| it.clear());
        for (queue, worker) in workers {
            for state in CONNECTION_STATES {
                let gauge =
                    connections.get_or_create(&labels(queue, [("state", &state.to_string())]));
                gauge.inc_by((worker.connection_state() == state).into());
            }
            let standing = worker.standing();
            for (by, is_paused) in
                [("fleet", standing.is_paused_by_fleet), ("handle", standing.is_paused_by_handle)]
            {
                paused.get_or_create(&labels(queue, [("by", by)])).inc_by(is_paused.into());
            }
            let queue = labels(queue, []);
            holding.get_or_create(&queue).inc_by(standing.is_holding.into());
            if let Some(age) = standing.report_age {
                report_age.get_or_create(&queue).set(age.as_secs().cast_signed());
            }
            if let Some(count) = standing.silent_workers {
                silent.get_or_create(&queue).set(count.into());
            }
        }
    }
}
