CREATE TABLE federation.schedules (
    name text PRIMARY KEY,
    queue text NOT NULL,
    cron text NOT NULL,
    zone text NOT NULL,
    payload jsonb NOT NULL,
    -- Whether a tick makes a job while the last one's job has not ended.
    overlap boolean NOT NULL,
    paused boolean NOT NULL DEFAULT false,
    next_at timestamptz NOT NULL,
    last_job uuid,
    -- Why the tick at next_at could not be fired, and when it is tried again.
    error text,
    retry_at timestamptz
);
CREATE INDEX schedules_due ON federation.schedules (queue, next_at) WHERE NOT paused;

-- The latest ticks of each schedule.
CREATE TABLE federation.schedule_ticks (
    schedule text NOT NULL REFERENCES federation.schedules ON DELETE CASCADE,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    -- Null for a run that an operator asked for.
    due_at timestamptz,
    fired_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Null if the tick was skipped.
    job uuid,
    PRIMARY KEY (schedule, seq)
);
