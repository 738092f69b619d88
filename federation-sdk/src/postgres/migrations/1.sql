CREATE TABLE federation.batches (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    -- The most jobs of the batch that one queue has at a time.
    feed_window integer NOT NULL CHECK (feed_window > 0),
    created_at timestamptz NOT NULL DEFAULT now()
);

-- No foreign keys: each would cost a lookup and a lock for every row written.
CREATE TABLE federation.jobs (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    queue text NOT NULL,
    -- held: only the ledger has it. queued: the broker or a worker has it.
    state text NOT NULL DEFAULT 'held' CHECK (state IN ('held', 'queued', 'done', 'dead')),
    -- Counts its sendings. A message of an earlier one is dropped.
    epoch integer NOT NULL DEFAULT 1,
    lease_until timestamptz,
    finished_at timestamptz,
    -- While dead: why, and the id of the group of like failures.
    reason text,
    error text,
    cause text,
    PRIMARY KEY (batch, id)
) WITH (fillfactor = 90, autovacuum_vacuum_scale_factor = 0.01);

-- Feeding reads only these two, so its cost does not grow with the batch.
CREATE INDEX jobs_held ON federation.jobs (batch, queue, seq) WHERE state = 'held';
CREATE INDEX jobs_queued ON federation.jobs (batch, queue) WHERE state = 'queued';
CREATE INDEX jobs_dead ON federation.jobs (batch, cause) WHERE state = 'dead';

-- Apart from jobs, whose rows are rewritten at every step.
CREATE TABLE federation.job_bodies (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    body bytea NOT NULL,
    -- For a job with a delay.
    not_before timestamptz,
    traceparent text,
    PRIMARY KEY (batch, id)
);

CREATE TABLE federation.events (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- started, resent, or the name of an outcome.
    what text NOT NULL,
    attempt bigint,
    worker text,
    error text
);
CREATE INDEX events_of_job ON federation.events (batch, id);

CREATE TABLE federation.checkpoints (
    id uuid PRIMARY KEY,
    -- A digest of the payload that it was saved for.
    payload uuid NOT NULL,
    value text NOT NULL,
    saved_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE federation.rate_limits (
    name text PRIMARY KEY,
    next_at timestamptz NOT NULL,
    held_until timestamptz NOT NULL DEFAULT 'epoch'
);
