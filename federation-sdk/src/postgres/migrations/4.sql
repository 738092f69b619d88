-- Tracked jobs, cancels, joins and a batch's limits. specs/sql.md has what users may rely on.

ALTER TABLE federation.batches
    -- Why the batch sends and starts nothing: requested, budget or max_dead.
    ADD COLUMN paused text,
    ADD COLUMN cancelled_at timestamptz,
    ADD COLUMN budget numeric,
    ADD COLUMN max_dead bigint,
    -- The sum of its rows in job_costs.
    ADD COLUMN cost numeric NOT NULL DEFAULT 0,
    -- The job that waits for the whole batch.
    ADD COLUMN last_step uuid,
    -- A cancelled batch has a window of 0, which the first release's workers obey too.
    DROP CONSTRAINT batches_feed_window_check;

-- Tracked jobs are the rows of this batch.
INSERT INTO federation.batches (id, name, feed_window) OVERRIDING SYSTEM VALUE
VALUES (0, 'federation:tracked-jobs', 1000);

-- The first release takes it for a batch that may be forgotten.
CREATE FUNCTION federation.keep_tracked_jobs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'federation:tracked-jobs holds the tracked jobs, and cannot be forgotten';
END $$;
CREATE TRIGGER keep_tracked_jobs BEFORE DELETE ON federation.batches
FOR EACH ROW WHEN (old.id = 0) EXECUTE FUNCTION federation.keep_tracked_jobs();

-- The cancelled batches that have been forgotten, whose messages must still not run.
CREATE TABLE federation.cancelled_batches (name text PRIMARY KEY);

ALTER TABLE federation.jobs
    DROP CONSTRAINT jobs_state_check,
    -- The old rows passed a stricter check, so they are not read again.
    ADD CONSTRAINT jobs_state_check CHECK (state IN (
        'scheduled', 'waiting', 'held', 'queued', 'unclaimed', 'done', 'dead', 'cancelled'
    )) NOT VALID,
    ADD COLUMN is_urgent boolean NOT NULL DEFAULT false,
    ADD COLUMN parent uuid,
    -- The topmost ancestor.
    ADD COLUMN root uuid,
    -- The nearest last step that waits for this job.
    ADD COLUMN join_id uuid,
    -- Set in a last step: all_done or all_ended.
    ADD COLUMN join_rule text,
    -- When a cancel was asked for. The state follows once no run holds the lease.
    ADD COLUMN cancelled_at timestamptz,
    ADD COLUMN progress json,
    -- Set when pruning had to keep the row, which puts it at the back of the line.
    ADD COLUMN retained_at timestamptz;

-- In two steps, so that the old rows do not get today's date.
ALTER TABLE federation.job_bodies ADD COLUMN created_at timestamptz;
ALTER TABLE federation.job_bodies ALTER COLUMN created_at SET DEFAULT now();

-- A submitted record of normal priority is in none of these.
CREATE INDEX jobs_urgent ON federation.jobs (batch, queue, seq) WHERE state = 'held' AND is_urgent;
CREATE INDEX jobs_scheduled ON federation.jobs (queue, not_before) WHERE state = 'scheduled';
CREATE INDEX jobs_waiting ON federation.jobs (queue, id) WHERE state = 'waiting';
CREATE INDEX jobs_unclaimed ON federation.jobs (queue, finished_at) WHERE state = 'unclaimed';
CREATE INDEX jobs_children ON federation.jobs (batch, parent, seq) WHERE parent IS NOT NULL;
CREATE INDEX jobs_awaited ON federation.jobs (batch, join_id, seq)
    WHERE join_id IS NOT NULL AND state <> 'done';
CREATE INDEX jobs_prunable ON federation.jobs (queue, coalesce(retained_at, finished_at))
    WHERE batch = 0 AND state IN ('done', 'cancelled', 'unclaimed');

-- The latest job under each key. No worker waits for a row here, so a producer's
-- open transaction holds up only the producers of the same key.
CREATE TABLE federation.job_keys (
    key text NOT NULL,
    queue text NOT NULL,
    batch bigint NOT NULL,
    id uuid NOT NULL UNIQUE,
    unique_for interval NOT NULL,
    PRIMARY KEY (key, queue)
);

-- json, unlike jsonb, keeps every value that a handler can give, such as text with a NUL.
CREATE TABLE federation.job_results (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    result json NOT NULL,
    PRIMARY KEY (batch, id)
);

-- Each run's total, so that a report that is sent twice counts once.
CREATE TABLE federation.job_costs (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    run uuid NOT NULL,
    amount numeric NOT NULL,
    -- What the latest report added to the amount.
    increase numeric NOT NULL,
    PRIMARY KEY (batch, id, run)
);

-- When some process last did each queue's chores.
CREATE TABLE federation.upkeep (
    queue text PRIMARY KEY,
    ran_at timestamptz NOT NULL DEFAULT now(),
    -- Since when they have run without a gap, which shows that Postgres has been up.
    steady_since timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);

CREATE VIEW federation.job_status AS
SELECT j.id, j.queue,
       CASE WHEN j.state IN ('done', 'dead', 'cancelled') THEN j.state
            WHEN j.lease_until > now() THEN 'running'
            WHEN j.cancelled_at IS NOT NULL OR b.cancelled_at IS NOT NULL THEN 'cancelled'
            ELSE 'pending' END AS state,
       k.key,
       CASE WHEN b.id <> 0 THEN b.name END AS batch,
       j.parent AS parent_id,
       (SELECT result FROM federation.job_results WHERE batch = j.batch AND id = j.id) AS result,
       j.progress,
       CASE WHEN j.state <> 'done' THEN coalesce(j.error, (
           SELECT error FROM federation.events
           WHERE batch = j.batch AND id = j.id AND error IS NOT NULL ORDER BY at DESC LIMIT 1
       )) END AS error,
       (SELECT count(*) FROM federation.events WHERE batch = j.batch AND id = j.id AND what = 'started') AS runs,
       (SELECT coalesce(sum(amount), 0) FROM federation.job_costs WHERE batch = j.batch AND id = j.id) AS cost,
       coalesce((SELECT created_at FROM federation.job_bodies WHERE batch = j.batch AND id = j.id), b.created_at) AS created_at,
       greatest(j.not_before, (SELECT not_before FROM federation.job_bodies WHERE batch = j.batch AND id = j.id)) AS run_at,
       CASE WHEN j.state <> 'unclaimed' THEN j.finished_at END AS finished_at
FROM federation.batches b
JOIN federation.jobs j ON j.batch = b.id
LEFT JOIN federation.job_keys k ON (k.batch, k.id) = (j.batch, j.id);

CREATE FUNCTION federation.enqueue(
    queue text, payload jsonb, key text DEFAULT NULL, run_at timestamptz DEFAULT NULL,
    priority text DEFAULT 'normal', batch text DEFAULT NULL, unique_for interval DEFAULT '24 hours'
) RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    made timestamptz := clock_timestamp();
    -- Postgres 12 has no source of UUIDs without an extension.
    noise text := encode(sha256(convert_to(concat_ws('/', random(), random(), pg_backend_pid(),
        made, nextval('federation.jobs_seq_seq')), 'UTF8')), 'hex');
    -- A UUIDv7: the time in milliseconds, the version, and the noise with the variant.
    job uuid := lpad(to_hex((date_part('epoch', made) * 1000)::bigint), 12, '0')
        || '7' || substr(noise, 1, 3) || '8' || substr(noise, 4, 15);
    domain_name text := split_part(queue, '.', 1);
    batch_id bigint := 0;
    is_cancelled boolean;
    envelope bytea;
    holder record;
    fault text;
BEGIN
    fault := CASE
        WHEN queue IS NULL OR payload IS NULL THEN 'the queue and the payload cannot be NULL'
        WHEN queue COLLATE "C" !~ '^[A-Za-z0-9][A-Za-z0-9._:-]*$'
            OR length(queue) > 255 OR length(domain_name) > 246 THEN format(
            '%s is not a valid queue name: use up to 255 ASCII letters, digits and . _ - :, with a letter or digit first, and at most 246 before the first dot',
            to_json(left(queue, 80)))
        WHEN domain_name = 'amq' OR queue ~ '^[^.]+\.(dlq$|wait\.)' THEN format(
            '%s is not a valid queue name: amq.*, <domain>.dlq and <domain>.wait.* are not work queues', to_json(queue))
        WHEN octet_length(key) NOT BETWEEN 1 AND 1024 THEN 'a key is 1 to 1024 bytes'
        WHEN NOT isfinite(run_at) OR run_at >= '10000-01-01Z' THEN 'run_at must be a time before the year 10000'
        WHEN priority NOT IN ('high', 'normal') THEN 'a priority is high or normal'
        WHEN unique_for NOT BETWEEN '0' AND '1000 years' THEN 'unique_for is from 0 to 1000 years'
        WHEN octet_length(convert_to(batch, 'UTF8')) NOT BETWEEN 1 AND 200
            OR batch ~ '[\u0001-\u001f\u007f-\u009f]' THEN 'a batch''s name is 1 to 200 bytes, with no control characters'
        WHEN batch = 'federation:tracked-jobs' THEN 'that batch name is reserved'
        WHEN jsonb_path_exists(payload, 'strict $.**{127} ? (@.type() == "object" || @.type() == "array")')
            THEN 'the job is nested deeper than the limit of 128 levels'
    END;
    IF fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = fault;
    END IF;

    envelope := convert_to(format(
        '{"v":1,"id":"%s","queue":"%s","created_at":"%s","payload":%s,"batch":%s}',
        job, queue, to_char(made AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"'), payload,
        to_json(coalesce(batch, 'federation:tracked-jobs'))), 'UTF8');
    IF length(envelope) > 8388608 THEN
        RAISE program_limit_exceeded USING MESSAGE = format(
            'the job is %s bytes, over the limit of 8 MiB: store the data elsewhere and send its address',
            length(envelope));
    END IF;

    WHILE batch IS NOT NULL LOOP
        SELECT id, cancelled_at IS NOT NULL INTO batch_id, is_cancelled
        FROM federation.batches WHERE name = enqueue.batch FOR KEY SHARE;
        EXIT WHEN FOUND;
        INSERT INTO federation.batches (name, feed_window) VALUES (enqueue.batch, 200) ON CONFLICT DO NOTHING;
    END LOOP;
    IF is_cancelled THEN
        RAISE invalid_parameter_value USING MESSAGE = format('batch %s is cancelled', to_json(batch));
    END IF;

    -- Each write here waits for a transaction that has written the same key, and then looks again.
    WHILE key IS NOT NULL LOOP
        INSERT INTO federation.job_keys
        VALUES (enqueue.key, enqueue.queue, batch_id, job, coalesce(enqueue.unique_for, '24 hours'))
        ON CONFLICT (key, queue) DO NOTHING;
        EXIT WHEN FOUND;
        SELECT k.id, (
            SELECT CASE WHEN j.state IN ('dead', 'cancelled') THEN false
                        WHEN j.finished_at IS NOT NULL THEN j.finished_at + k.unique_for > clock_timestamp()
                        ELSE j.cancelled_at IS NULL AND b.cancelled_at IS NULL END
            FROM federation.jobs j, federation.batches b WHERE (j.batch, j.id, b.id) = (k.batch, k.id, k.batch)
        ) AS holds INTO holder
        FROM federation.job_keys k WHERE k.key = enqueue.key AND k.queue = enqueue.queue;
        IF holder.holds THEN
            RETURN holder.id;
        END IF;
        UPDATE federation.job_keys k
        SET batch = batch_id, id = job, unique_for = coalesce(enqueue.unique_for, '24 hours')
        WHERE k.key = enqueue.key AND k.queue = enqueue.queue AND k.id = holder.id;
        EXIT WHEN FOUND;
    END LOOP;

    INSERT INTO federation.job_bodies (batch, id, body, not_before, created_at)
    VALUES (batch_id, job, envelope, enqueue.run_at, made);
    INSERT INTO federation.jobs (batch, id, queue, state, not_before, is_urgent)
    VALUES (batch_id, job, enqueue.queue, CASE WHEN run_at > made THEN 'scheduled' ELSE 'held' END,
            CASE WHEN run_at > made THEN run_at END, priority IS NOT DISTINCT FROM 'high');
    PERFORM pg_notify('federation', batch_id || ' ' || queue);
    RETURN job;
END $$;

-- Returns how many jobs it cancelled or asked to stop, or NULL if the ledger has no such job.
CREATE FUNCTION federation.cancel(id uuid, batch text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    batch_id bigint;
    generation uuid[];
    total bigint;
BEGIN
    IF batch IS NULL AND 1 < (
        SELECT count(*) FROM federation.batches b, LATERAL (
            SELECT FROM federation.jobs WHERE batch = b.id AND id = cancel.id LIMIT 1
        ) AS j WHERE b.id <> 0
    ) THEN
        RAISE cardinality_violation USING MESSAGE = format('job %s is in several batches, so name one', id);
    END IF;
    FOR batch_id IN
        SELECT b.id FROM federation.batches b, LATERAL (
            SELECT FROM federation.jobs WHERE batch = b.id AND id = cancel.id LIMIT 1
        ) AS j WHERE cancel.batch IS NULL OR b.name = cancel.batch ORDER BY b.id
    LOOP
        generation := ARRAY[id];
        -- One generation at a time: once a parent is locked and marked, it can add no child.
        WHILE cardinality(generation) > 0 LOOP
            WITH open AS (
                SELECT id FROM federation.jobs
                WHERE batch = batch_id AND id = ANY(generation)
                  AND state NOT IN ('done', 'cancelled') AND cancelled_at IS NULL
                ORDER BY id FOR UPDATE
            ), marked AS (
                -- The new epoch makes any worker drop the job's message. A dead job stays
                -- dead, and the mark cancels it if it is replayed.
                UPDATE federation.jobs
                SET cancelled_at = clock_timestamp(), epoch = epoch + (state <> 'dead')::int,
                    state = CASE WHEN state = 'dead' OR lease_until > clock_timestamp() THEN state ELSE 'cancelled' END,
                    finished_at = CASE WHEN state = 'dead' OR lease_until > clock_timestamp() THEN finished_at ELSE clock_timestamp() END
                WHERE batch = batch_id AND id = ANY(ARRAY(SELECT id FROM open)) RETURNING id, state
            ), noted AS (
                INSERT INTO federation.events (batch, id, what, worker)
                SELECT batch_id, id, CASE state WHEN 'cancelled' THEN 'cancelled' ELSE 'cancel_requested' END, session_user
                FROM marked
            )
            SELECT coalesce(total, 0) + count(*) INTO total FROM marked WHERE state <> 'dead';
            -- A key can give an ancestor's id to a later job, so the order of rows rules out a cycle.
            generation := ARRAY(
                SELECT child.id FROM unnest(generation) AS g (id), LATERAL (
                    SELECT id FROM federation.jobs WHERE batch = batch_id AND parent = g.id
                      AND seq > (SELECT seq FROM federation.jobs WHERE batch = batch_id AND id = g.id)
                    ORDER BY seq
                ) AS child
            );
        END LOOP;
    END LOOP;
    RETURN total;
END $$;

REVOKE ALL ON FUNCTION federation.enqueue, federation.cancel FROM PUBLIC;
-- Every client reads the schema's version. It still needs the right to use the schema.
GRANT SELECT ON federation.migrations TO PUBLIC;
