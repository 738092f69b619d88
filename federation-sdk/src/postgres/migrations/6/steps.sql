-- Steps, waits and logs. In `steps` and `waits`, the batch -1 has the plain jobs.

-- A step's value, as JSON in UTF-8. The first that is stored stands.
CREATE TABLE federation.steps (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    -- Of its name and its input.
    digest uuid NOT NULL,
    queue text NOT NULL,
    name text NOT NULL,
    value bytea NOT NULL,
    -- How often it has spared a call.
    reuses bigint NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (batch_id, id, digest)
) WITH (fillfactor = 90);

-- A row is now one call of a step, or else what one run has cost outside its steps.
ALTER TABLE federation.job_costs RENAME run TO entry;
ALTER TABLE federation.job_costs
    ADD queue text,
    ADD step text,
    ADD digest uuid,
    ADD attempt integer,
    ADD usage jsonb,
    ADD started_at timestamptz,
    ADD ended_at timestamptz,
    -- Whether it bought nothing that was kept.
    ADD is_wasted boolean NOT NULL DEFAULT false,
    ADD error text;
UPDATE federation.job_costs c SET queue = j.queue FROM federation.jobs j WHERE (j.batch_id, j.id) = (c.batch_id, c.id);

-- Values that any job may reuse. While one job makes the call, its turn keeps the others waiting.
CREATE TABLE federation.cached_steps (
    digest uuid PRIMARY KEY,
    value bytea,
    stored_at timestamptz,
    expires_at timestamptz NOT NULL,
    turn uuid,
    turn_until timestamptz
);
CREATE INDEX cached_steps_by_expiry ON federation.cached_steps (expires_at);

-- A sleep, or a signal that was sent or is awaited.
CREATE TABLE federation.waits (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    name text NOT NULL,
    -- Tells the sleeps of one name apart. It is all zeros for a signal.
    sleep uuid NOT NULL,
    began_at timestamptz,
    ends_at timestamptz,
    -- Set once a run has been told that the time is up, so that every later run is told the same.
    has_timed_out boolean NOT NULL DEFAULT false,
    signal bytea,
    PRIMARY KEY (batch_id, id, name, sleep)
);

CREATE TABLE federation.logs (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    run uuid NOT NULL,
    attempt integer NOT NULL,
    outcome text NOT NULL,
    ended_at timestamptz NOT NULL DEFAULT now(),
    output bytea NOT NULL,
    PRIMARY KEY (batch_id, id, run)
);

-- Returns whether the job has this signal now, or NULL if the ledger has no such job.
CREATE FUNCTION federation.signal(id uuid, name text, value jsonb DEFAULT 'null', batch text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    sent bytea := convert_to(coalesce(value, 'null')::text, 'UTF8');
    wanted_id uuid := id;
    wanted_name text := name;
    in_batch text := batch;
    batches bigint[];
    job record;
BEGIN
    IF octet_length(convert_to(wanted_name, 'UTF8')) BETWEEN 1 AND 200 IS NOT TRUE OR wanted_name ~ '[[:cntrl:]]' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a signal''s name is 1 to 200 bytes, with no control characters';
    ELSIF length(sent) > 1048576 THEN
        RAISE program_limit_exceeded USING MESSAGE = format('the signal is %s bytes, over the limit of 1 MiB', length(sent));
    END IF;
    batches := ARRAY(SELECT b.id FROM federation.batches b, LATERAL (
        SELECT state FROM federation.jobs WHERE (batch_id, id) = (b.id, wanted_id) LIMIT 1
    ) AS j WHERE b.name = in_batch OR in_batch IS NULL
    -- A rerun's jobs have the ids of the old batch's, which have ended.
    AND (j.state NOT IN ('done', 'cancelled') OR NOT EXISTS (
        SELECT FROM federation.batches later WHERE later.id > b.id AND later.origin = coalesce(b.origin, b.name)
        AND EXISTS (SELECT FROM federation.jobs WHERE (batch_id, id) = (later.id, wanted_id)))));
    IF cardinality(batches) > 1 THEN
        RAISE cardinality_violation USING MESSAGE = format('job %s is in several batches, so name one', wanted_id);
    END IF;
    SELECT batch_id, queue, public_state AS state INTO job
    FROM federation.job_states WHERE (batch_id, id) = (batches[1], wanted_id) FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- A dead job takes a signal even after its wait has timed out, for its replay.
    INSERT INTO federation.waits AS known (batch_id, id, name, sleep, signal)
    SELECT job.batch_id, wanted_id, wanted_name, repeat('0', 32)::uuid, sent WHERE job.state IN ('pending', 'running', 'dead')
    ON CONFLICT (batch_id, id, name, sleep) DO UPDATE SET signal = sent, has_timed_out = false
    WHERE known.signal IS NULL AND (NOT known.has_timed_out AND coalesce(known.ends_at > clock_timestamp(), true) OR job.state = 'dead');
    IF NOT FOUND THEN
        RETURN EXISTS (SELECT FROM federation.waits w WHERE (batch_id, id, name, w.signal) = (job.batch_id, wanted_id, wanted_name, sent));
    END IF;
    -- A run that has just found no signal may be about to record its wait, so the row is marked too.
    UPDATE federation.jobs
    SET is_signalled = true, not_before = CASE WHEN state = 'scheduled' AND waits_for = 'signal' THEN least(not_before, clock_timestamp()) ELSE not_before END
    WHERE (batch_id, id) = (job.batch_id, wanted_id);
    PERFORM federation.hurry(job.queue);
    RETURN true;
END $$;
REVOKE ALL ON FUNCTION federation.signal FROM PUBLIC;

-- Postgres commits transactions that notify one at a time, and cannot prepare them. So only one
-- at a time notifies, and the polls that it hurries find the others' jobs too.
CREATE FUNCTION federation.hurry(queue text) RETURNS void LANGUAGE sql AS $$
    SELECT CASE WHEN pg_try_advisory_xact_lock(x'6665646e6f746966'::bigint) AND current_setting('max_prepared_transactions') = '0'
                THEN pg_notify('federation', queue) END
$$;
