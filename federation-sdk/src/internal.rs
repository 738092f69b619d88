//! What `fedctl` and the project's tests need beyond the public API. It may change
//! in any release. Nothing here has a password in a field.

pub use federation_core::internal::{
    Binding, CONSUMER_TIMEOUT_MS, DLQ_DELIVERY_LIMIT, Definitions, Draft, Exchange, ExchangeRole,
    MAX_BODY_BYTES, Policy, Queue, Role, Table, VHOST, WORK_POLICIES, error_shape, fresh_id,
    ledger_batch,
};

#[cfg(feature = "postgres")]
pub use crate::fleet::{
    Activity, FleetRecords, FleetSnapshot, NewActivity, Pause, QueueReport, QueueSummary,
    ReportedWorker, Scope,
};
#[cfg(feature = "postgres")]
pub use crate::ledger::backlog::{LedgerBacklog, ledger_backlogs};
#[cfg(feature = "postgres")]
pub use crate::ledger::outlines::{BatchOutline, batch_outlines};
#[cfg(feature = "postgres")]
pub use crate::ledger::schedules::{
    SavedSchedule, Schedule, ScheduleChange, ScheduleName, ScheduleState, ScheduleStatus,
    Schedules, Tick, Timetable,
};
#[cfg(feature = "postgres")]
pub use crate::ledger::standings::{Standing, job_standings};
#[cfg(feature = "postgres")]
pub use crate::ledger::timeline::{Tally, batch_timeline};
#[cfg(feature = "postgres")]
pub use crate::ledger::{BatchResults, StoredResult};
#[cfg(feature = "postgres")]
pub use crate::ledger::{
    Children, Enqueued, JobEvent, JobHistory, Join, WaitingFor, batch_names, cancellable_jobs,
    job_histories, jobs_with_key, migrate, relay, try_enqueue_all,
};
#[cfg(feature = "management")]
pub use crate::management::Management;
pub use crate::{
    amqp::{Counter, Depth},
    config::{HEARTBEAT_SEC, database_url_hint, variable, with_shared_pool},
    dlq::{edit_on_replay, stop_pass_on},
    error::http_status,
    process::identity::{PROCESS_ID_PROPERTY, host_name},
    process::run_program_until,
    publish::{Outgoing, WINDOW, WINDOW_BYTES},
};

/// Private servers, for `fedctl dev` and the project's tests.
#[cfg(feature = "testing")]
pub mod dev {
    pub use federation_core::internal::envelope_schema;

    pub use crate::{
        config::{choose_tls_provider, with_heartbeat, with_silence_probe},
        testing::{
            node::{Identity, Node, Setup},
            postgres::Postgres,
            server::{Lifetime, free_port, listens},
        },
    };
}
