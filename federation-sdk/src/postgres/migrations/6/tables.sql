-- The row becomes the job, and the message its ticket. specs/ledger.md has the design.

-- The view must let go of the columns that change. Dropping it would lose its grants.
CREATE OR REPLACE VIEW federation.job_status AS
SELECT NULL::uuid AS id, NULL::text AS queue, NULL::text AS state, NULL::text AS key, NULL::text AS batch,
       NULL::uuid AS parent_id, NULL::json AS result, NULL::json AS progress, NULL::text AS error,
       NULL::bigint AS runs, NULL::numeric AS cost, NULL::timestamptz AS created_at,
       NULL::timestamptz AS run_at, NULL::timestamptz AS finished_at;

-- Every statement of an earlier release on these tables names one of these columns. So an old
-- worker that comes back fails, and changes nothing.
ALTER TABLE federation.jobs RENAME batch TO batch_id;
ALTER TABLE federation.job_bodies RENAME batch TO batch_id;
ALTER TABLE federation.job_results RENAME batch TO batch_id;
ALTER TABLE federation.job_costs RENAME batch TO batch_id;
ALTER TABLE federation.job_keys RENAME batch TO batch_id;
ALTER TABLE federation.events RENAME batch TO batch_id;
ALTER TABLE federation.batches RENAME feed_window TO window_size;

DROP TRIGGER keep_tracked_jobs ON federation.batches;
DROP FUNCTION federation.keep_tracked_jobs;
DROP TABLE federation.dlq_scans;
DROP INDEX federation.jobs_held, federation.jobs_queued, federation.jobs_urgent, federation.jobs_scheduled,
    federation.jobs_unclaimed, federation.jobs_prunable, federation.jobs_awaited, federation.events_of_job;

-- One row, with the name that this ledger's tickets carry.
CREATE TABLE federation.ledger (id uuid PRIMARY KEY);
INSERT INTO federation.ledger
SELECT left(encode(sha256(convert_to(concat(random(), random(), clock_timestamp()), 'UTF8')), 'hex'), 32)::uuid;

-- An epoch comes from the clock, so that a database that is restored never gives one out again.
CREATE FUNCTION federation.next_epoch(epoch bigint) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest(epoch + 1, (date_part('epoch', statement_timestamp()) * 1e6)::bigint)
$$;

ALTER TABLE federation.batches
    ALTER window_size DROP NOT NULL,
    -- Its share of each queue, beside other batches.
    ADD weight integer NOT NULL DEFAULT 1,
    ADD reserved numeric NOT NULL DEFAULT 0,
    -- The last estimate that its budget could not cover.
    ADD refused_estimate numeric;
UPDATE federation.batches SET window_size = NULL WHERE window_size = 0;

-- For each of its queues.
ALTER TABLE federation.workers ADD slots bigint[];
-- Set once it is evicted: the connections that were closed, which the broker lists for some seconds more.
ALTER TABLE federation.workers ADD closed_connections text[];

-- The dashboard's sessions that were signed out of, until they would have expired.
CREATE TABLE federation.ended_sessions (id uuid PRIMARY KEY, expires_at timestamptz NOT NULL);

ALTER TABLE federation.jobs
    DROP CONSTRAINT jobs_state_check,
    ALTER state DROP DEFAULT,
    -- Names the one ticket that can claim the row, or a dead job's copy in its DLQ.
    ALTER epoch TYPE bigint,
    -- Names the payload. Only a run of this payload can make the job done.
    ALTER payload_epoch TYPE bigint,
    ALTER payload_epoch SET DEFAULT federation.next_epoch(0),
    -- When the latest ticket was sent, and how many were lost since the last claim.
    ADD sent_at timestamptz,
    ADD losses smallint NOT NULL DEFAULT 0,
    ADD runs integer NOT NULL DEFAULT 0,
    -- The latest run, until an event records it.
    ADD worker text,
    ADD started_at timestamptz,
    -- Set while a dead job's copy has yet to reach its DLQ.
    ADD needs_copy boolean NOT NULL DEFAULT false,
    -- Set in a child of a join: its place among the children.
    ADD position bigint,
    -- Set in a follow-up with a key, which other jobs may ask for too.
    ADD is_keyed boolean NOT NULL DEFAULT false,
    -- Set in a last step whose parent is a plain job that has not succeeded yet.
    ADD awaits_parent boolean NOT NULL DEFAULT false,
    -- Set in a last step whose parent saved a checkpoint after making it.
    ADD is_checkpointed boolean NOT NULL DEFAULT false,
    -- Set in what a failed run asked for, and the next run did not. Nothing waits for it.
    ADD is_withdrawn boolean NOT NULL DEFAULT false,
    -- What its `not_before` stands for, unless that is a plain delay: `retry`, `sleep`, `signal` or `pilot`.
    ADD waits_for text,
    -- Set in a dead job that was replayed while its batch was at its limit of dead jobs. It runs despite that pause.
    ADD is_replay boolean NOT NULL DEFAULT false,
    -- Set if a signal has come since its latest run began.
    ADD is_signalled boolean NOT NULL DEFAULT false,
    -- Whose job it is, such as a tenant's, or empty.
    ADD partition text COLLATE "C" NOT NULL DEFAULT '',
    ADD checkpoint text,
    -- A digest of the payload that the checkpoint was saved for.
    ADD checkpoint_of uuid;

-- The key stays here when a later job takes it, so that a replay can check it.
ALTER TABLE federation.job_bodies ADD key text;

ALTER TABLE federation.events
    ADD seq bigint GENERATED ALWAYS AS IDENTITY,
    -- Set in an event that ended a run.
    ADD started_at timestamptz,
    -- Set in an edit: the body that it replaced.
    ADD old_body bytea,
    ADD PRIMARY KEY (batch_id, id, seq);

-- A ticket that was sent before its batch was forgotten is dropped.
ALTER TABLE federation.cancelled_batches RENAME TO forgotten_batches;
ALTER TABLE federation.forgotten_batches ADD forgotten_at timestamptz NOT NULL DEFAULT now();

ALTER TABLE federation.upkeep RENAME TO queues;
ALTER TABLE federation.queues
    ALTER ran_at SET DEFAULT 'epoch',
    -- Counts the feeds, so that one which has missed another's tickets sends none.
    ADD feeds bigint NOT NULL DEFAULT 0,
    -- Set while `relay --hand-off`, and no worker, does its upkeep.
    ADD hands_off boolean NOT NULL DEFAULT false,
    -- The fleet's slots for it, and the tickets that it has taken in about the last second.
    ADD slots bigint NOT NULL DEFAULT 0,
    ADD pace float8 NOT NULL DEFAULT 0,
    ADD fed_at timestamptz,
    -- For each lane with ready jobs, how far it is ahead of its share, and the partition that it served last.
    ADD turns jsonb,
    ADD running_limit bigint,
    ADD partition_limit bigint,
    ADD probed_at timestamptz NOT NULL DEFAULT 'epoch';

-- Cancelled jobs whose children have not all been marked yet.
CREATE TABLE federation.cancels (
    batch_id bigint NOT NULL,
    root uuid NOT NULL,
    id uuid NOT NULL,
    -- The children are marked up to this `seq`.
    marked_to bigint NOT NULL,
    PRIMARY KEY (batch_id, root, id)
);

-- Keyed follow-ups that a job asked for after another job had added them.
CREATE TABLE federation.shared_follow_ups (
    batch_id bigint NOT NULL,
    asker uuid NOT NULL,
    id uuid NOT NULL,
    -- The asker's own.
    join_id uuid,
    PRIMARY KEY (batch_id, asker, id)
);
CREATE INDEX shared_by_join ON federation.shared_follow_ups (batch_id, join_id);

-- A row for each change to a batch's records that its last step has yet to be told of. Producers
-- only insert here, so they never wait for each other.
CREATE TABLE federation.batch_changes (
    batch_id bigint NOT NULL,
    seq bigint GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (batch_id, seq)
);

-- The runs of a stage that have failed since its last success. The module `ledger::run` has the design.
CREATE TABLE federation.streaks (
    batch_id bigint NOT NULL,
    queue text NOT NULL,
    failures numeric NOT NULL,
    -- So many make the stage `failing`.
    patience integer NOT NULL DEFAULT 10,
    began_at timestamptz NOT NULL DEFAULT now(),
    -- The latest failure, and its job.
    failed_at timestamptz NOT NULL DEFAULT now(),
    job uuid NOT NULL,
    -- When a failing stage may try its next new job.
    try_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (batch_id, queue)
);
