//! The gauges of the limits that this process uses, as of its last visits.

use std::collections::HashMap;

use federation_core::internal::LimitUse;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use uuid::Uuid;

use super::Labels;

type Gauges = Family<Labels, Gauge>;

/// What one of a limit's keys has in this process, and in the whole fleet.
pub(crate) struct LimitReading {
    pub name: String,
    pub in_use: usize,
    pub waiting: usize,
    pub fleet: LimitUse,
}

pub(super) struct LimitMetrics {
    pub readings: Mutex<HashMap<Uuid, LimitReading>>,
    in_use: Gauges,
    waiting: Gauges,
    level: Gauges,
    calls: Gauges,
    units: Gauges,
}

impl LimitMetrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let mut add = |name: &str, help: &str| {
            let gauges = Gauges::default();
            registry.register(name, help, gauges.clone());
            gauges
        };
        Self {
            readings: <_>::default(),
            in_use: add("limit_in_use", "This process's calls in flight"),
            waiting: add("limit_waiting", "This process's calls that wait for a limit"),
            level: add("limit_level", "The calls at once that a throttled limit allows the fleet"),
            calls: add("limit_calls_used", "The fleet's calls in a limit's period"),
            units: add("limit_units_used", "The fleet's units in a limit's period"),
        }
    }

    pub(super) fn update(&self) {
        let Self { readings, in_use, waiting, level, calls, units } = self;
        [in_use, waiting, level, calls, units].iter().for_each(|it| it.clear());
        for reading in readings.lock().values() {
            // The encoder escapes nothing.
            let labels = vec![("limit", reading.name.replace(['"', '\\'], "_"))];
            in_use.get_or_create(&labels).inc_by(reading.in_use as i64);
            waiting.get_or_create(&labels).inc_by(reading.waiting as i64);
            let LimitUse { calls_used, units_used, .. } = reading.fleet;
            for (gauges, value) in [
                (level, reading.fleet.level.map(u64::from)),
                (calls, calls_used),
                (units, units_used),
            ] {
                if let Some(value) = value {
                    let gauge = gauges.get_or_create(&labels);
                    gauge.set(gauge.get().max(value.try_into().unwrap_or(i64::MAX)));
                }
            }
        }
    }
}
