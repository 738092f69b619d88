-- A ledger of schema version 5, as pg_dump wrote it: a batch whose join a dead job blocks, a paused batch,
-- tracked jobs that are done, scheduled, cancelled and unsent, a schedule and a paused queue.
CREATE SCHEMA federation;
CREATE FUNCTION federation.cancel(id uuid, batch text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
CREATE FUNCTION federation.enqueue(queue text, payload jsonb, key text DEFAULT NULL::text, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, priority text DEFAULT 'normal'::text, batch text DEFAULT NULL::text, unique_for interval DEFAULT '24:00:00'::interval) RETURNS uuid
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
END $_$;
CREATE FUNCTION federation.keep_tracked_jobs() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE 'federation:tracked-jobs holds the tracked jobs, and cannot be forgotten';
END $$;
CREATE TABLE federation.activity (
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    reason text,
    detail text
);
ALTER TABLE federation.activity ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.activity_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.batches (
    id bigint NOT NULL,
    name text NOT NULL,
    feed_window integer NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    paused text,
    cancelled_at timestamp with time zone,
    budget numeric,
    max_dead bigint,
    cost numeric DEFAULT 0 NOT NULL,
    last_step uuid
);
ALTER TABLE federation.batches ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.batches_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.cancelled_batches (
    name text NOT NULL
);
CREATE TABLE federation.checkpoints (
    id uuid NOT NULL,
    payload uuid NOT NULL,
    value text NOT NULL,
    saved_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE federation.dlq_scans (
    domain text NOT NULL,
    surplus bigint NOT NULL,
    scanned_at timestamp with time zone NOT NULL,
    not_before timestamp with time zone NOT NULL
);
CREATE TABLE federation.events (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    what text NOT NULL,
    attempt bigint,
    worker text,
    error text
);
CREATE TABLE federation.job_bodies (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    body bytea NOT NULL,
    not_before timestamp with time zone,
    traceparent text,
    tracestate text,
    created_at timestamp with time zone DEFAULT now()
);
CREATE TABLE federation.job_costs (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    run uuid NOT NULL,
    amount numeric NOT NULL,
    increase numeric NOT NULL
);
CREATE TABLE federation.job_keys (
    key text NOT NULL,
    queue text NOT NULL,
    batch bigint NOT NULL,
    id uuid NOT NULL,
    unique_for interval NOT NULL
);
CREATE TABLE federation.job_results (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    result json NOT NULL
);
CREATE TABLE federation.jobs (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    seq bigint NOT NULL,
    queue text NOT NULL,
    state text DEFAULT 'held'::text NOT NULL,
    epoch integer DEFAULT 1 NOT NULL,
    lease_until timestamp with time zone,
    finished_at timestamp with time zone,
    reason text,
    error text,
    cause text,
    payload_epoch integer DEFAULT 1 NOT NULL,
    run uuid,
    attempt bigint DEFAULT 1 NOT NULL,
    crashes bigint DEFAULT 0 NOT NULL,
    not_before timestamp with time zone,
    is_urgent boolean DEFAULT false NOT NULL,
    parent uuid,
    root uuid,
    join_id uuid,
    join_rule text,
    cancelled_at timestamp with time zone,
    progress json,
    retained_at timestamp with time zone
)
WITH (fillfactor='90', autovacuum_vacuum_scale_factor='0.01');
CREATE VIEW federation.job_status AS
 SELECT j.id,
    j.queue,
        CASE
            WHEN (j.state = ANY (ARRAY['done'::text, 'dead'::text, 'cancelled'::text])) THEN j.state
            WHEN (j.lease_until > now()) THEN 'running'::text
            WHEN ((j.cancelled_at IS NOT NULL) OR (b.cancelled_at IS NOT NULL)) THEN 'cancelled'::text
            ELSE 'pending'::text
        END AS state,
    k.key,
        CASE
            WHEN (b.id <> 0) THEN b.name
            ELSE NULL::text
        END AS batch,
    j.parent AS parent_id,
    ( SELECT job_results.result
           FROM federation.job_results
          WHERE ((job_results.batch = j.batch) AND (job_results.id = j.id))) AS result,
    j.progress,
        CASE
            WHEN (j.state <> 'done'::text) THEN COALESCE(j.error, ( SELECT events.error
               FROM federation.events
              WHERE ((events.batch = j.batch) AND (events.id = j.id) AND (events.error IS NOT NULL))
              ORDER BY events.at DESC
             LIMIT 1))
            ELSE NULL::text
        END AS error,
    ( SELECT count(*) AS count
           FROM federation.events
          WHERE ((events.batch = j.batch) AND (events.id = j.id) AND (events.what = 'started'::text))) AS runs,
    ( SELECT COALESCE(sum(job_costs.amount), (0)::numeric) AS "coalesce"
           FROM federation.job_costs
          WHERE ((job_costs.batch = j.batch) AND (job_costs.id = j.id))) AS cost,
    COALESCE(( SELECT job_bodies.created_at
           FROM federation.job_bodies
          WHERE ((job_bodies.batch = j.batch) AND (job_bodies.id = j.id))), b.created_at) AS created_at,
    GREATEST(j.not_before, ( SELECT job_bodies.not_before
           FROM federation.job_bodies
          WHERE ((job_bodies.batch = j.batch) AND (job_bodies.id = j.id)))) AS run_at,
        CASE
            WHEN (j.state <> 'unclaimed'::text) THEN j.finished_at
            ELSE NULL::timestamp with time zone
        END AS finished_at
   FROM ((federation.batches b
     JOIN federation.jobs j ON ((j.batch = b.id)))
     LEFT JOIN federation.job_keys k ON (((k.batch = j.batch) AND (k.id = j.id))));
ALTER TABLE federation.jobs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.jobs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE federation.outages (
    queue text NOT NULL,
    id bigint NOT NULL,
    witnesses smallint NOT NULL,
    worker uuid NOT NULL,
    job uuid,
    cause text NOT NULL,
    began_at timestamp with time zone DEFAULT now() NOT NULL,
    failed_probes integer DEFAULT 0 NOT NULL,
    failure_seconds double precision NOT NULL,
    prober uuid,
    next_probe timestamp with time zone NOT NULL
);
ALTER TABLE federation.outages ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.outages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.pauses (
    queue text NOT NULL,
    id bigint NOT NULL,
    exempt text[] DEFAULT '{}'::text[] NOT NULL,
    actor text NOT NULL,
    reason text,
    paused_at timestamp with time zone DEFAULT now() NOT NULL,
    ends_at timestamp with time zone
);
ALTER TABLE federation.pauses ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME federation.pauses_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.rate_limits (
    name text NOT NULL,
    next_at timestamp with time zone NOT NULL,
    held_until timestamp with time zone DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone NOT NULL
);
CREATE TABLE federation.schedule_ticks (
    schedule text NOT NULL,
    seq bigint NOT NULL,
    due_at timestamp with time zone,
    fired_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    job uuid
);
ALTER TABLE federation.schedule_ticks ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.schedule_ticks_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.schedules (
    name text NOT NULL,
    queue text NOT NULL,
    cron text NOT NULL,
    zone text NOT NULL,
    payload jsonb NOT NULL,
    overlap boolean NOT NULL,
    paused boolean DEFAULT false NOT NULL,
    next_at timestamp with time zone NOT NULL,
    last_job uuid,
    error text,
    retry_at timestamp with time zone
);
CREATE TABLE federation.upkeep (
    queue text NOT NULL,
    ran_at timestamp with time zone DEFAULT now() NOT NULL,
    steady_since timestamp with time zone DEFAULT now() NOT NULL
)
WITH (fillfactor='50');
CREATE UNLOGGED TABLE federation.workers (
    id uuid NOT NULL,
    queues text[] NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    report text NOT NULL
)
WITH (fillfactor='25');
INSERT INTO federation.activity OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-29 14:16:02.445875+00', 'operator@host', 'batch submit', 'stored', NULL, '1 added, 0 updated');
INSERT INTO federation.activity OVERRIDING SYSTEM VALUE VALUES (2, '2026-12-29 14:16:03.78838+00', 'operator@host', 'batch submit', 'paused', NULL, '1 added, 0 updated');
INSERT INTO federation.activity OVERRIDING SYSTEM VALUE VALUES (3, '2026-12-29 14:16:03.92952+00', 'operator@host', 'batch pause', 'paused', NULL, NULL);
INSERT INTO federation.activity OVERRIDING SYSTEM VALUE VALUES (4, '2026-12-29 14:16:10.126922+00', 'operator@host', 'schedule add', 'nightly', NULL, 'drill.jobs at 0 3 * * * in Europe/Berlin');
INSERT INTO federation.activity OVERRIDING SYSTEM VALUE VALUES (5, '2026-12-29 14:16:10.342111+00', 'operator@host', 'schedule pause', 'nightly', NULL, NULL);
INSERT INTO federation.activity OVERRIDING SYSTEM VALUE VALUES (6, '2026-12-29 14:16:10.503511+00', 'operator@host', 'pause', 'drill.next', 'maintenance', NULL);
INSERT INTO federation.batches OVERRIDING SYSTEM VALUE VALUES (0, 'federation:tracked-jobs', 1000, '2026-12-29 14:16:01.933457+00', NULL, NULL, NULL, NULL, 0, NULL);
INSERT INTO federation.batches OVERRIDING SYSTEM VALUE VALUES (2, 'paused', 200, '2026-12-29 14:16:03.629141+00', 'requested', NULL, NULL, NULL, 0, NULL);
INSERT INTO federation.batches OVERRIDING SYSTEM VALUE VALUES (1, 'stored', 200, '2026-12-29 14:16:02.089522+00', NULL, NULL, 100, 5, 2.5, '01a2c228-792e-7356-906d-29849d6fb587');
INSERT INTO federation.events VALUES (0, '01a2c228-828b-7a1f-8b15-2fd14fe3f597', '2026-12-29 14:16:04.497129+00', 'cancelled', NULL, 'federation', NULL);
INSERT INTO federation.events VALUES (1, '3d691a42-2925-5276-ad35-049c3e7c6c43', '2026-12-29 14:16:04.951097+00', 'started', 1, 'drill-worker@host', NULL);
INSERT INTO federation.events VALUES (1, '3d691a42-2925-5276-ad35-049c3e7c6c43', '2026-12-29 14:16:05.010528+00', 'done', 1, 'drill-worker@host', NULL);
INSERT INTO federation.events VALUES (0, '01a2c228-827c-79c2-833e-af658ebe0115', '2026-12-29 14:16:05.043268+00', 'started', 1, 'drill-worker@host', NULL);
INSERT INTO federation.events VALUES (0, '01a2c228-827c-79c2-833e-af658ebe0115', '2026-12-29 14:16:05.054781+00', 'done', 1, 'drill-worker@host', NULL);
INSERT INTO federation.events VALUES (1, '5ee25738-f950-50ba-8f55-abff5cc5ea2d', '2026-12-29 14:16:05.064666+00', 'started', 1, 'drill-worker@host', NULL);
INSERT INTO federation.events VALUES (1, '5ee25738-f950-50ba-8f55-abff5cc5ea2d', '2026-12-29 14:16:05.078695+00', 'done', 1, 'drill-worker@host', NULL);
INSERT INTO federation.events VALUES (1, '81d5d77a-0b89-5c42-b8bc-15a24f1b5d7f', '2026-12-29 14:16:05.114354+00', 'started', 1, 'drill-worker@host', NULL);
INSERT INTO federation.events VALUES (1, '81d5d77a-0b89-5c42-b8bc-15a24f1b5d7f', '2026-12-29 14:16:05.121902+00', 'dead', 1, 'drill-worker@host', 'no mended for job 81d5d77a-0b89-5c42-b8bc-15a24f1b5d7f');
INSERT INTO federation.job_bodies VALUES (1, '3d691a42-2925-5276-ad35-049c3e7c6c43', '\x7b2276223a312c226964223a2233643639316134322d323932352d353237362d616433352d303439633365376336633433222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32395431343a31363a30322e3039355a222c227061796c6f6164223a7b226a6f696e223a7b226368696c6472656e223a5b7b22616c6c223a5b7b226164645f636f7374223a322e357d2c7b227365745f726573756c74223a317d5d7d2c7b22616c6c223a5b7b2272656a6563745f756e74696c5f666c6167223a226d656e646564227d2c7b227365745f726573756c74223a327d5d7d5d2c226c6173745f73746570223a22636f6c6c656374222c22646573706974655f6661696c75726573223a66616c73657d7d2c22736f75726365223a2266656463746c222c226261746368223a2273746f726564227d', NULL, NULL, NULL, '2026-12-29 14:16:02.089522+00');
INSERT INTO federation.job_bodies VALUES (1, '01a2c228-792e-7356-906d-29849d6fb587', '\x7b2276223a312c226964223a2230316132633232382d373932652d373335362d393036642d323938343964366662353837222c227175657565223a226472696c6c2e6e657874222c22637265617465645f6174223a22323032362d31322d32395431343a31363a30322e3039355a222c227061796c6f6164223a7b226261746368223a2273746f726564227d2c22736f75726365223a2266656463746c222c226261746368223a2273746f726564227d', NULL, NULL, NULL, '2026-12-29 14:16:02.089522+00');
INSERT INTO federation.job_bodies VALUES (2, 'd1dc2e50-89c1-5ebc-baae-ded76e3d84c4', '\x7b2276223a312c226964223a2264316463326535302d383963312d356562632d626161652d646564373665336438346334222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32395431343a31363a30332e3634315a222c227061796c6f6164223a2273756363656564222c22736f75726365223a2266656463746c222c226261746368223a22706175736564227d', NULL, NULL, NULL, '2026-12-29 14:16:03.629141+00');
INSERT INTO federation.job_bodies VALUES (0, '01a2c228-827c-79c2-833e-af658ebe0115', '\x7b2276223a312c226964223a2230316132633232382d383237632d373963322d383333652d616636353865626530313135222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32395431343a31363a30342e3437365a222c227061796c6f6164223a7b227365745f726573756c74223a207b2273686970706564223a20377d7d2c226261746368223a2266656465726174696f6e3a747261636b65642d6a6f6273227d', NULL, NULL, NULL, '2026-12-29 14:16:04.476293+00');
INSERT INTO federation.job_bodies VALUES (0, '01a2c228-8289-7283-8941-7f40b1116b25', '\x7b2276223a312c226964223a2230316132633232382d383238392d373238332d383934312d376634306231313136623235222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32395431343a31363a30342e3438395a222c227061796c6f6164223a2273756363656564222c226261746368223a2266656465726174696f6e3a747261636b65642d6a6f6273227d', '2999-01-01 00:00:00+00', NULL, NULL, '2026-12-29 14:16:04.489492+00');
INSERT INTO federation.job_bodies VALUES (0, '01a2c228-828b-7a1f-8b15-2fd14fe3f597', '\x7b2276223a312c226964223a2230316132633232382d383238622d376131662d386231352d326664313466653366353937222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32395431343a31363a30342e3439315a222c227061796c6f6164223a2270616e6963222c226261746368223a2266656465726174696f6e3a747261636b65642d6a6f6273227d', NULL, NULL, NULL, '2026-12-29 14:16:04.491372+00');
INSERT INTO federation.job_bodies VALUES (1, 'e6885c4c-ce65-52dc-b0bc-15c438fe0cea', '\x7b2276223a312c226964223a2265363838356334632d636536352d353264632d623062632d313563343338666530636561222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32395431343a31363a30342e3935325a222c227061796c6f6164223a22636f6c6c656374222c22736f75726365223a226472696c6c2d776f726b6572222c22706172656e745f6964223a2233643639316134322d323932352d353237362d616433352d303439633365376336633433222c226261746368223a2273746f726564227d', NULL, NULL, NULL, '2026-12-29 14:16:04.952535+00');
INSERT INTO federation.job_bodies VALUES (1, '5ee25738-f950-50ba-8f55-abff5cc5ea2d', '\x7b2276223a312c226964223a2235656532353733382d663935302d353062612d386635352d616266663563633565613264222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32395431343a31363a30342e3935325a222c227061796c6f6164223a7b22616c6c223a5b7b226164645f636f7374223a322e357d2c7b227365745f726573756c74223a317d5d7d2c22736f75726365223a226472696c6c2d776f726b6572222c22706172656e745f6964223a2233643639316134322d323932352d353237362d616433352d303439633365376336633433222c226261746368223a2273746f726564227d', NULL, NULL, NULL, '2026-12-29 14:16:04.952535+00');
INSERT INTO federation.job_bodies VALUES (1, '81d5d77a-0b89-5c42-b8bc-15a24f1b5d7f', '\x7b2276223a312c226964223a2238316435643737612d306238392d356334322d623862632d313561323466316235643766222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32395431343a31363a30342e3935325a222c227061796c6f6164223a7b22616c6c223a5b7b2272656a6563745f756e74696c5f666c6167223a226d656e646564227d2c7b227365745f726573756c74223a327d5d7d2c22736f75726365223a226472696c6c2d776f726b6572222c22706172656e745f6964223a2233643639316134322d323932352d353237362d616433352d303439633365376336633433222c226261746368223a2273746f726564227d', NULL, NULL, NULL, '2026-12-29 14:16:04.952535+00');
INSERT INTO federation.job_bodies VALUES (0, '01a2c228-9797-7d80-83a5-d15c03186597', '\x7b2276223a312c226964223a2230316132633232382d393739372d376438302d383361352d643135633033313836353937222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32395431343a31363a30392e3837385a222c227061796c6f6164223a7b227365745f726573756c74223a20387d2c226261746368223a2266656465726174696f6e3a747261636b65642d6a6f6273227d', NULL, NULL, NULL, '2026-12-29 14:16:09.87888+00');
INSERT INTO federation.job_costs VALUES (1, '5ee25738-f950-50ba-8f55-abff5cc5ea2d', '01a2c228-84c7-7044-8ec0-95627c08a676', 2.5, 2.5);
INSERT INTO federation.job_keys VALUES ('done', 'drill.jobs', 0, '01a2c228-827c-79c2-833e-af658ebe0115', '1000 years');
INSERT INTO federation.job_keys VALUES ('later', 'drill.jobs', 0, '01a2c228-8289-7283-8941-7f40b1116b25', '24:00:00');
INSERT INTO federation.job_keys VALUES ('cancelled', 'drill.jobs', 0, '01a2c228-828b-7a1f-8b15-2fd14fe3f597', '24:00:00');
INSERT INTO federation.job_keys VALUES ('unsent', 'drill.jobs', 0, '01a2c228-9797-7d80-83a5-d15c03186597', '24:00:00');
INSERT INTO federation.job_results VALUES (0, '01a2c228-827c-79c2-833e-af658ebe0115', '{"shipped":7}');
INSERT INTO federation.job_results VALUES (1, '5ee25738-f950-50ba-8f55-abff5cc5ea2d', '1');
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, '01a2c228-792e-7356-906d-29849d6fb587', 2, 'drill.next', 'waiting', 1, NULL, NULL, NULL, NULL, NULL, 1, NULL, 1, 0, NULL, false, NULL, NULL, NULL, 'all_done', NULL, NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (0, '01a2c228-8289-7283-8941-7f40b1116b25', 7, 'drill.jobs', 'scheduled', 1, NULL, NULL, NULL, NULL, NULL, 1, NULL, 1, 0, '2999-01-01 00:00:00+00', false, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (0, '01a2c228-828b-7a1f-8b15-2fd14fe3f597', 9, 'drill.jobs', 'cancelled', 2, NULL, '2026-12-29 14:16:04.496872+00', NULL, NULL, NULL, 1, NULL, 1, 0, NULL, false, NULL, NULL, NULL, NULL, '2026-12-29 14:16:04.496872+00', NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (2, 'd1dc2e50-89c1-5ebc-baae-ded76e3d84c4', 3, 'drill.jobs', 'held', 2, NULL, NULL, NULL, NULL, NULL, 1, NULL, 1, 0, NULL, true, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, 'e6885c4c-ce65-52dc-b0bc-15c438fe0cea', 10, 'drill.jobs', 'waiting', 1, NULL, NULL, NULL, NULL, NULL, 1, NULL, 1, 0, NULL, false, '3d691a42-2925-5276-ad35-049c3e7c6c43', '3d691a42-2925-5276-ad35-049c3e7c6c43', NULL, 'all_done', NULL, NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, '3d691a42-2925-5276-ad35-049c3e7c6c43', 1, 'drill.jobs', 'done', 1, NULL, '2026-12-29 14:16:05.006083+00', NULL, NULL, NULL, 1, '01a2c228-8454-77d9-badf-4c41ea1e52c7', 1, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (0, '01a2c228-827c-79c2-833e-af658ebe0115', 5, 'drill.jobs', 'done', 1, NULL, '2026-12-29 14:16:05.053989+00', NULL, NULL, NULL, 1, '01a2c228-84b2-7292-bfbc-bd2f563b5149', 1, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, '5ee25738-f950-50ba-8f55-abff5cc5ea2d', 11, 'drill.jobs', 'done', 1, NULL, '2026-12-29 14:16:05.077925+00', NULL, NULL, NULL, 1, '01a2c228-84c7-7044-8ec0-95627c08a676', 1, 0, NULL, false, '3d691a42-2925-5276-ad35-049c3e7c6c43', '3d691a42-2925-5276-ad35-049c3e7c6c43', 'e6885c4c-ce65-52dc-b0bc-15c438fe0cea', NULL, NULL, NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, '81d5d77a-0b89-5c42-b8bc-15a24f1b5d7f', 12, 'drill.jobs', 'dead', 1, NULL, '2026-12-29 14:16:05.121164+00', 'rejected', 'no mended for job 81d5d77a-0b89-5c42-b8bc-15a24f1b5d7f', 'cf4e59ea', 1, '01a2c228-84f9-702d-ae75-014d220ff09e', 1, 0, NULL, false, '3d691a42-2925-5276-ad35-049c3e7c6c43', '3d691a42-2925-5276-ad35-049c3e7c6c43', 'e6885c4c-ce65-52dc-b0bc-15c438fe0cea', NULL, NULL, NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (0, '01a2c228-9797-7d80-83a5-d15c03186597', 14, 'drill.jobs', 'held', 1, NULL, NULL, NULL, NULL, NULL, 1, NULL, 1, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO federation.migrations VALUES (1, '2026-12-29 14:16:01.933457+00');
INSERT INTO federation.migrations VALUES (2, '2026-12-29 14:16:01.933457+00');
INSERT INTO federation.migrations VALUES (3, '2026-12-29 14:16:01.933457+00');
INSERT INTO federation.migrations VALUES (4, '2026-12-29 14:16:01.933457+00');
INSERT INTO federation.migrations VALUES (5, '2026-12-29 14:16:01.933457+00');
INSERT INTO federation.pauses VALUES ('drill.next', 1, '{}', 'operator@host', 'maintenance', '2026-12-29 14:16:10.503511+00', NULL);
INSERT INTO federation.schedules VALUES ('nightly', 'drill.jobs', '0 3 * * *', 'Europe/Berlin', '"succeed"', false, true, '2026-12-30 02:00:00+00', NULL, NULL, NULL);
INSERT INTO federation.upkeep VALUES ('drill.jobs', '2026-12-29 14:16:08.825874+00', '2026-12-29 14:16:04.803247+00');
SELECT pg_catalog.setval('federation.activity_id_seq', 6, true);
SELECT pg_catalog.setval('federation.batches_id_seq', 2, true);
SELECT pg_catalog.setval('federation.jobs_seq_seq', 16, true);
SELECT pg_catalog.setval('federation.outages_id_seq', 1, false);
SELECT pg_catalog.setval('federation.pauses_id_seq', 1, true);
SELECT pg_catalog.setval('federation.schedule_ticks_seq_seq', 1, false);
ALTER TABLE ONLY federation.activity
    ADD CONSTRAINT activity_pkey PRIMARY KEY (id);
ALTER TABLE ONLY federation.batches
    ADD CONSTRAINT batches_name_key UNIQUE (name);
ALTER TABLE ONLY federation.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (id);
ALTER TABLE ONLY federation.cancelled_batches
    ADD CONSTRAINT cancelled_batches_pkey PRIMARY KEY (name);
ALTER TABLE ONLY federation.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (id);
ALTER TABLE ONLY federation.dlq_scans
    ADD CONSTRAINT dlq_scans_pkey PRIMARY KEY (domain);
ALTER TABLE ONLY federation.job_bodies
    ADD CONSTRAINT job_bodies_pkey PRIMARY KEY (batch, id);
ALTER TABLE ONLY federation.job_costs
    ADD CONSTRAINT job_costs_pkey PRIMARY KEY (batch, id, run);
ALTER TABLE ONLY federation.job_keys
    ADD CONSTRAINT job_keys_id_key UNIQUE (id);
ALTER TABLE ONLY federation.job_keys
    ADD CONSTRAINT job_keys_pkey PRIMARY KEY (key, queue);
ALTER TABLE ONLY federation.job_results
    ADD CONSTRAINT job_results_pkey PRIMARY KEY (batch, id);
ALTER TABLE ONLY federation.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (batch, id);
ALTER TABLE federation.jobs
    ADD CONSTRAINT jobs_state_check CHECK ((state = ANY (ARRAY['scheduled'::text, 'waiting'::text, 'held'::text, 'queued'::text, 'unclaimed'::text, 'done'::text, 'dead'::text, 'cancelled'::text]))) NOT VALID;
ALTER TABLE ONLY federation.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY federation.outages
    ADD CONSTRAINT outages_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY federation.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY federation.rate_limits
    ADD CONSTRAINT rate_limits_pkey PRIMARY KEY (name);
ALTER TABLE ONLY federation.schedule_ticks
    ADD CONSTRAINT schedule_ticks_pkey PRIMARY KEY (schedule, seq);
ALTER TABLE ONLY federation.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (name);
ALTER TABLE ONLY federation.upkeep
    ADD CONSTRAINT upkeep_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY federation.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
CREATE INDEX events_of_job ON federation.events USING btree (batch, id);
CREATE INDEX jobs_awaited ON federation.jobs USING btree (batch, join_id, seq) WHERE ((join_id IS NOT NULL) AND (state <> 'done'::text));
CREATE INDEX jobs_children ON federation.jobs USING btree (batch, parent, seq) WHERE (parent IS NOT NULL);
CREATE INDEX jobs_dead ON federation.jobs USING btree (batch, cause) WHERE (state = 'dead'::text);
CREATE INDEX jobs_held ON federation.jobs USING btree (batch, queue, seq) WHERE (state = 'held'::text);
CREATE INDEX jobs_prunable ON federation.jobs USING btree (queue, COALESCE(retained_at, finished_at)) WHERE ((batch = 0) AND (state = ANY (ARRAY['done'::text, 'cancelled'::text, 'unclaimed'::text])));
CREATE INDEX jobs_queued ON federation.jobs USING btree (batch, queue) WHERE (state = 'queued'::text);
CREATE INDEX jobs_scheduled ON federation.jobs USING btree (queue, not_before) WHERE (state = 'scheduled'::text);
CREATE INDEX jobs_unclaimed ON federation.jobs USING btree (queue, finished_at) WHERE (state = 'unclaimed'::text);
CREATE INDEX jobs_urgent ON federation.jobs USING btree (batch, queue, seq) WHERE ((state = 'held'::text) AND is_urgent);
CREATE INDEX jobs_waiting ON federation.jobs USING btree (queue, id) WHERE (state = 'waiting'::text);
CREATE INDEX schedules_due ON federation.schedules USING btree (queue, next_at) WHERE (NOT paused);
CREATE TRIGGER keep_tracked_jobs BEFORE DELETE ON federation.batches FOR EACH ROW WHEN ((old.id = 0)) EXECUTE FUNCTION federation.keep_tracked_jobs();
ALTER TABLE ONLY federation.schedule_ticks
    ADD CONSTRAINT schedule_ticks_schedule_fkey FOREIGN KEY (schedule) REFERENCES federation.schedules(name) ON DELETE CASCADE;
REVOKE ALL ON FUNCTION federation.cancel(id uuid, batch text) FROM PUBLIC;
REVOKE ALL ON FUNCTION federation.enqueue(queue text, payload jsonb, key text, run_at timestamp with time zone, priority text, batch text, unique_for interval) FROM PUBLIC;
GRANT SELECT ON TABLE federation.migrations TO PUBLIC;
