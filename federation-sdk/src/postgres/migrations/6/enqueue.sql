-- Enqueueing a tracked job. specs/sql.md has what users may rely on.

-- Gives a key to a job unless another holds it, and returns the key's row. Each write waits for
-- a transaction that has written the same key, and then looks again.
CREATE FUNCTION federation.take_key(wanted text, in_queue text, batch bigint, job uuid, lasts interval)
RETURNS federation.job_keys LANGUAGE plpgsql AS $$
DECLARE
    holder federation.job_keys;
    is_locked boolean := false;
BEGIN
    LOOP
        INSERT INTO federation.job_keys VALUES (wanted, in_queue, batch, job, lasts)
        ON CONFLICT (key, queue) DO NOTHING RETURNING * INTO holder;
        EXIT WHEN FOUND;
        SELECT * INTO holder FROM federation.job_keys WHERE (key, queue) = (wanted, in_queue);
        EXIT WHEN (
            SELECT CASE WHEN j.state IN ('dead', 'cancelled') THEN false
                        WHEN j.finished_at IS NOT NULL THEN j.finished_at + holder.unique_for > clock_timestamp()
                        ELSE j.cancelled_at IS NULL AND b.cancelled_at IS NULL END
            FROM federation.jobs j, federation.batches b
            WHERE (j.batch_id, j.id, b.id) = (holder.batch_id, holder.id, holder.batch_id)
        );
        IF is_locked THEN
            UPDATE federation.job_keys SET batch_id = batch, id = job, unique_for = lasts
            WHERE (key, queue) = (wanted, in_queue) RETURNING * INTO holder;
            EXIT;
        END IF;
        -- A replay of the holder locks this row too, so the second look sees how that ended.
        PERFORM FROM federation.job_keys WHERE (key, queue) = (wanted, in_queue) FOR UPDATE;
        is_locked := FOUND;
    END LOOP;
    RETURN holder;
END $$;

ALTER FUNCTION federation.enqueue RENAME TO old_enqueue;

CREATE FUNCTION federation.enqueue(
    queue text, payload jsonb, key text DEFAULT NULL, run_at timestamptz DEFAULT NULL,
    priority text DEFAULT 'normal', batch text DEFAULT NULL, unique_for interval DEFAULT '24 hours',
    partition text DEFAULT NULL
) RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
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
    in_batch bigint := 0;
    is_cancelled boolean;
    envelope bytea;
    holder federation.job_keys;
    fault text;
BEGIN
    fault := CASE
        WHEN queue IS NULL OR payload IS NULL THEN 'the queue and the payload cannot be NULL'
        WHEN queue COLLATE "C" !~ '^[A-Za-z0-9][A-Za-z0-9._:-]*$'
            OR length(queue) > 255 OR length(domain_name) > 246 THEN format(
            '%s is not a valid queue name: use up to 255 ASCII letters, digits and . _ - :, with a letter or digit first, and at most 246 before the first dot',
            to_json(left(queue, 80)))
        WHEN domain_name = 'amq' OR queue ~ '^[^.]+[.](dlq$|wait[.])' THEN format(
            '%s is not a valid queue name: amq.*, <domain>.dlq and <domain>.wait.* are not work queues', to_json(queue))
        WHEN octet_length(key) NOT BETWEEN 1 AND 1024 THEN 'a key is 1 to 1024 bytes'
        WHEN octet_length(partition) NOT BETWEEN 1 AND 200 THEN 'a partition is 1 to 200 bytes'
        WHEN NOT isfinite(run_at) OR run_at >= '10000-01-01Z' THEN 'run_at must be a time before the year 10000'
        WHEN priority NOT IN ('high', 'normal') THEN 'a priority is high or normal'
        WHEN unique_for NOT BETWEEN '0' AND '1000 years' THEN 'unique_for is from 0 to 1000 years'
        WHEN octet_length(convert_to(batch, 'UTF8')) NOT BETWEEN 1 AND 200
            OR batch ~ E'[\\u0001-\\u001f\\u007f-\\u009f]' THEN 'a batch''s name is 1 to 200 bytes, with no control characters'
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
        SELECT id, cancelled_at IS NOT NULL INTO in_batch, is_cancelled
        FROM federation.batches WHERE name = enqueue.batch FOR KEY SHARE;
        EXIT WHEN FOUND;
        INSERT INTO federation.batches (name) VALUES (enqueue.batch) ON CONFLICT DO NOTHING;
    END LOOP;
    IF is_cancelled THEN
        RAISE invalid_parameter_value USING TABLE = 'batches', MESSAGE = format('batch %s is cancelled', to_json(batch));
    END IF;

    IF key IS NOT NULL THEN
        holder := federation.take_key(key, queue, in_batch, job, coalesce(unique_for, '24 hours'));
        -- The batch could otherwise say that it is done, while this job of its own has not run.
        IF in_batch NOT IN (0, holder.batch_id) THEN
            RAISE invalid_parameter_value USING TABLE = 'job_keys', MESSAGE = format(
                'job %s holds key %s in queue %s and is not in batch %s: use another key',
                holder.id, to_json(key), queue, to_json(batch));
        ELSIF holder.id <> job THEN
            RETURN holder.id;
        END IF;
    END IF;

    INSERT INTO federation.job_bodies (batch_id, id, body, created_at, key)
    VALUES (in_batch, job, envelope, made, enqueue.key);
    INSERT INTO federation.jobs (batch_id, id, queue, state, not_before, is_urgent, partition)
    VALUES (in_batch, job, enqueue.queue, CASE WHEN run_at > made THEN 'scheduled' ELSE 'ready' END,
            run_at, priority IS NOT DISTINCT FROM 'high', coalesce(enqueue.partition, ''));
    IF in_batch <> 0 THEN
        INSERT INTO federation.batch_changes (batch_id) VALUES (in_batch);
    END IF;
    PERFORM federation.hurry(queue);
    RETURN job;
END $$;

-- A function cannot gain an argument, so the new one takes over the old one's owner and grants.
REVOKE ALL ON FUNCTION federation.enqueue FROM PUBLIC;
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('ALTER FUNCTION federation.enqueue OWNER TO %s', proowner::regrole) FROM pg_proc WHERE oid = 'federation.old_enqueue'::regproc
        UNION ALL
        SELECT format('GRANT EXECUTE ON FUNCTION federation.enqueue TO %s %s', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                      CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM pg_proc, aclexplode(proacl) WHERE oid = 'federation.old_enqueue'::regproc
    LOOP
        EXECUTE command;
    END LOOP;
END $$;
DROP FUNCTION federation.old_enqueue;
