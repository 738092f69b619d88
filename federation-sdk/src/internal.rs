//! What `fedctl` and the project's tests need beyond the public API. It may change
//! in any release. Nothing here has a password in a field.

pub use federation_core::internal::{
    Binding, CONSUMER_TIMEOUT_MS, DLQ_DELIVERY_LIMIT, Definitions, Draft, Exchange, ExchangeRole,
    MAX_BODY_BYTES, Policy, Queue, Role, ScheduleName, TRACKED_BATCH, Table, VHOST,
    WORK_DELIVERY_LIMIT, WORK_POLICIES, error_shape, fatal_error, fresh_id, headline, ledger_batch,
    same_payload,
};

#[cfg(feature = "postgres")]
pub use crate::fleet::{
    Activity, FleetRecords, FleetSnapshot, LastRun, NewActivity, Pause, QueueReport, QueueSummary,
    ReportedWorker, Resume, Scope,
};
#[cfg(feature = "postgres")]
pub use crate::ledger::{
    HeldBack, Restarted,
    read::{
        BatchOutline, Bounds, Children, JobEvent, JobHistory, Join, LedgerBacklog, OpenTransaction,
        OpenWait, RunLog, Spending, StepCall, Tally, TrackedRetries, WaitingFor, batch_outlines,
        batch_spending, batch_timeline, blocked_tracked_joins, cancellable_jobs, diff_some,
        is_ledger_large, job_calls, job_histories, job_logs, job_standings, jobs_with_key,
        ledger_backlogs, open_transactions, runnable, select_some, tracked_retries,
    },
    run::{Relaying, relay},
    schedules::{
        SavedSchedule, Schedule, ScheduleChange, ScheduleState, ScheduleStatus, Schedules, Tick,
        Timetable,
    },
    steer::Republisher,
    submit::Enqueued,
    try_enqueue_all,
};
#[cfg(feature = "management")]
pub use crate::management::{Client, Management};
#[cfg(feature = "prometheus")]
pub use crate::observe::serve_http;
pub use crate::{
    amqp::{Counter, Depth},
    config::{HEARTBEAT_SEC, database_url_hint, variable, with_actor, with_shared_pool},
    dlq::{edit_on_replay, stop_pass_on},
    error::http_status,
    handler::{append_log, force_verdict, inside_step, run_time, traceparent},
    process::identity::{PROCESS_ID_PROPERTY, host_name},
    process::{OutputReader, run_program_until},
    publish::{Outgoing, WINDOW, WINDOW_BYTES},
};

/// Private servers, for `fedctl dev` and the project's tests.
#[cfg(feature = "testing")]
pub mod dev {
    pub use federation_core::internal::envelope_schema;

    pub use crate::{
        config::{choose_tls_provider, with_heartbeat, with_rescue_interval, with_silence_probe},
        testing::{
            database::{kill_database, start_standby},
            node::{Identity, Node, Setup},
            postgres::Postgres,
            server::{Lifetime, free_port, listens},
        },
    };
}
