-- A ledger of schema version 6, as pg_dump wrote it: a batch with steps, a log and a dead job, its rerun after a pilot,
-- a tracked job that waits for a signal, a limit and a queue's cap.
SET check_function_bodies = false;
CREATE SCHEMA federation;
CREATE TYPE federation.shortcut AS (
	batch_id bigint,
	is_urgent boolean,
	from_seq bigint,
	from_epoch bigint,
	old_runs bigint
);
CREATE FUNCTION federation.awaited(batch bigint, step uuid) RETURNS TABLE(id uuid, seq bigint, state text)
    LANGUAGE sql STABLE
    AS $$
    WITH RECURSIVE shared (id) AS (
        SELECT id FROM federation.shared_follow_ups WHERE (batch_id, join_id) = (batch, step)
        UNION
        SELECT next.id FROM shared, LATERAL (
            SELECT id FROM federation.jobs WHERE (batch_id, parent) = (batch, shared.id) AND position IS NULL
            UNION ALL
            SELECT id FROM federation.shared_follow_ups WHERE (batch_id, asker) = (batch, shared.id)
        ) AS next
    )
    SELECT id, seq, CASE WHEN state = 'dead' AND cancelled_at IS NOT NULL THEN 'cancelled' ELSE state END
    FROM (
        SELECT id, seq, state, cancelled_at FROM federation.jobs
        WHERE (batch_id, join_id) = (batch, step) AND state <> 'done' AND NOT is_withdrawn
        UNION ALL
        SELECT j.id, j.seq, j.state, j.cancelled_at FROM shared, LATERAL (
            SELECT * FROM federation.jobs WHERE (batch_id, id) = (batch, shared.id) LIMIT 1
        ) AS j
        WHERE j.state <> 'done' AND NOT j.is_withdrawn AND j.join_id IS DISTINCT FROM step
    ) AS member
$$;
CREATE FUNCTION federation.blocker(batch bigint, step uuid) RETURNS uuid
    LANGUAGE sql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
    SELECT coalesce(
        (SELECT id FROM federation.nested_members(batch, step) WHERE state = 'dead' AND blocks ORDER BY seq LIMIT 1),
        (SELECT id FROM federation.jobs WHERE (batch_id, id) = (batch, j.parent) AND state = 'dead'),
        (SELECT id FROM federation.jobs WHERE batch_id = batch AND state = 'dead' AND j.parent IS NULL ORDER BY cause LIMIT 1))
    FROM federation.jobs j WHERE (batch_id, id) = (batch, step) AND federation.join_verdict(batch, step, true) = 'blocked'
$$;
CREATE FUNCTION federation.cancel(id uuid, batch text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
#variable_conflict use_column
DECLARE
    batches bigint[] := ARRAY(
        SELECT b.id FROM federation.batches b, LATERAL (
            SELECT FROM federation.jobs WHERE batch_id = b.id AND id = cancel.id LIMIT 1
        ) AS j WHERE cancel.batch IS NULL OR b.name = cancel.batch ORDER BY b.id
    );
    in_batch bigint;
    job record;
    total bigint;
BEGIN
    IF cardinality(array_remove(batches, 0::bigint)) > 1 THEN
        RAISE cardinality_violation USING MESSAGE = format('job %s is in several batches, so name one', id);
    END IF;
    FOREACH in_batch IN ARRAY batches LOOP
        -- A run that is adding a child holds this row, so it has either committed or will see the mark.
        SELECT state, cancelled_at, coalesce(root, id) AS root INTO job
        FROM federation.jobs WHERE (batch_id, id) = (in_batch, cancel.id) FOR UPDATE;
        total := coalesce(total, 0);
        CONTINUE WHEN NOT FOUND OR federation.is_under_cancel(in_batch, cancel.id, job.root);
        total := total + (SELECT count(*) FROM federation.tree(in_batch, cancel.id) WHERE is_open);
        PERFORM federation.mark_cancelled(in_batch, cancel.id);
        INSERT INTO federation.events (batch_id, id, what, worker)
        SELECT batch_id, id, CASE state WHEN 'cancelled' THEN state ELSE 'cancel_requested' END,
               coalesce(nullif(current_setting('federation.actor', true), ''), session_user)
        FROM federation.jobs
        WHERE (batch_id, id) = (in_batch, cancel.id) AND cancelled_at IS DISTINCT FROM job.cancelled_at;
    END LOOP;
    RETURN total;
END $$;
CREATE FUNCTION federation.enqueue(queue text, payload jsonb, key text DEFAULT NULL::text, run_at timestamp with time zone DEFAULT NULL::timestamp with time zone, priority text DEFAULT 'normal'::text, batch text DEFAULT NULL::text, unique_for interval DEFAULT '24:00:00'::interval, partition text DEFAULT NULL::text) RETURNS uuid
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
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
END $_$;
CREATE FUNCTION federation.find_shortcuts(in_queue text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    began timestamptz := clock_timestamp();
    next_seq bigint;
    lanes federation.shortcut[];
    first_time timestamptz;
    took interval;
BEGIN
    IF (SELECT max(age) FROM federation.open_transactions) > 300 THEN
        next_seq := nextval('federation.jobs_seq_seq');
        WITH sent AS MATERIALIZED (
            SELECT batch_id, queue, is_urgent, state, epoch FROM federation.jobs WHERE state IN ('queued', 'running')
        ), batches (id) AS (
            SELECT 0 UNION SELECT max(id) FROM federation.batches
            UNION SELECT id FROM federation.sending_batches UNION SELECT batch_id FROM sent
        )
        SELECT array_agg((id, urgent, coalesce(ready.seq, next_seq), tickets.epoch, (
            SELECT count(*) FROM sent WHERE (batch_id, queue, is_urgent) = (id, in_queue, urgent) AND epoch < tickets.epoch
        ))::federation.shortcut) INTO lanes
        FROM batches CROSS JOIN (VALUES (true), (false)) AS priorities (urgent) LEFT JOIN LATERAL (
            SELECT seq FROM federation.jobs WHERE (batch_id, queue, is_urgent, partition) = (batches.id, in_queue, urgent, '') AND state = 'ready'
            ORDER BY seq LIMIT 1
        ) AS ready ON true, LATERAL (
            -- A feed that began in the last second may not have committed yet.
            SELECT least(min(epoch), federation.next_epoch(0) - 1000000) AS epoch FROM sent
            WHERE (batch_id, queue, is_urgent, state) = (batches.id, in_queue, urgent, 'queued')
        ) AS tickets;
        SELECT least(min(not_before), began) INTO first_time FROM federation.jobs WHERE queue = in_queue AND state = 'scheduled';
        took := nullif(greatest(clock_timestamp() - began, '10 ms'), '10 ms');
    END IF;
    IF took IS NULL THEN
        UPDATE federation.queues SET shortcuts = NULL, scheduled_from = NULL WHERE queue = in_queue AND shortcuts IS NOT NULL;
    ELSE
        UPDATE federation.queues SET shortcuts = lanes, scheduled_from = first_time, ran_at = now() + least(10 * took, '8 s')
        WHERE queue = in_queue;
    END IF;
END $$;
CREATE FUNCTION federation.has_pending(batch bigint) RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
    SELECT coalesce((SELECT true FROM federation.jobs WHERE batch_id = batch AND state IN ('queued', 'running') ORDER BY queue LIMIT 1),
                    (SELECT true FROM federation.jobs WHERE batch_id = batch AND state = 'ready' ORDER BY queue LIMIT 1),
                    (SELECT true FROM federation.jobs WHERE batch_id = batch AND state IN ('scheduled', 'waiting') ORDER BY state LIMIT 1),
                    false)
$$;
CREATE FUNCTION federation.hurry(queue text) RETURNS void
    LANGUAGE sql
    AS $$
    SELECT CASE WHEN pg_try_advisory_xact_lock(x'6665646e6f746966'::bigint) AND current_setting('max_prepared_transactions') = '0'
                THEN pg_notify('federation', queue) END
$$;
CREATE FUNCTION federation.is_under_cancel(batch bigint, job uuid, tree uuid) RETURNS boolean
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    newer_seq bigint;
BEGIN
    WHILE job IS NOT NULL LOOP
        PERFORM FROM federation.cancels WHERE (batch_id, root, id) = (batch, tree, job);
        IF FOUND THEN
            RETURN true;
        END IF;
        SELECT CASE WHEN newer_seq IS NULL OR seq < newer_seq THEN parent END, seq INTO job, newer_seq
        FROM federation.jobs WHERE (batch_id, id) = (batch, job);
    END LOOP;
    RETURN false;
END $$;
CREATE FUNCTION federation.join_verdict(batch bigint, step uuid, is_thorough boolean) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    own record;
    parent_state text;
    states text[];
BEGIN
    SELECT seq, parent, join_rule, awaits_parent INTO own FROM federation.jobs WHERE (batch_id, id) = (batch, step);
    -- A last step with no parent waits for its whole batch. Each probe reads the end of one index.
    IF own.parent IS NULL THEN
        IF (SELECT true FROM federation.jobs WHERE batch_id = batch AND state IN ('queued', 'running') ORDER BY queue LIMIT 1)
            OR (SELECT true FROM federation.jobs WHERE batch_id = batch AND state = 'ready' ORDER BY queue DESC LIMIT 1)
            OR (SELECT true FROM federation.batch_changes WHERE batch_id = batch LIMIT 1) THEN
            RETURN 'pending';
        ELSIF (SELECT true FROM federation.jobs WHERE batch_id = batch AND state = 'dead' AND cancelled_at IS NULL ORDER BY cause LIMIT 1) THEN
            RETURN 'blocked';
        ELSIF (SELECT true FROM federation.jobs WHERE batch_id = batch AND state IN ('scheduled', 'waiting') AND id <> step ORDER BY state LIMIT 1) THEN
            RETURN 'pending';
        END IF;
        -- An earlier last step of the batch may have been cancelled, and this one takes its place.
        PERFORM FROM federation.jobs
        WHERE batch_id = batch AND state IN ('dead', 'cancelled') AND NOT is_withdrawn AND (join_rule IS NULL OR parent IS NOT NULL) LIMIT 1;
        RETURN CASE WHEN FOUND THEN 'cancelled' ELSE 'ready' END;
    END IF;
    -- The latest children are the likeliest to be pending, so the cost does not grow with the join.
    IF own.awaits_parent OR (
        SELECT true FROM federation.jobs
        WHERE (batch_id, join_id) = (batch, step) AND state <> 'done' AND NOT is_withdrawn
          AND state NOT IN ('waiting', 'dead', 'cancelled')
        ORDER BY seq DESC LIMIT 1
    ) THEN
        RETURN 'pending';
    END IF;
    SELECT state INTO parent_state FROM federation.jobs WHERE (batch_id, id) = (batch, own.parent) AND seq < own.seq;
    IF parent_state NOT IN ('done', 'sent') THEN
        RETURN CASE parent_state WHEN 'dead' THEN 'blocked' ELSE 'pending' END;
    END IF;
    IF NOT is_thorough AND own.join_rule = 'all_done' THEN
        PERFORM FROM federation.members(batch, step) WHERE state = 'waiting' LIMIT 1;
        IF FOUND THEN
            RETURN 'pending';
        END IF;
    END IF;
    states := ARRAY(
        SELECT DISTINCT CASE WHEN state <> 'waiting' THEN state
                             WHEN federation.join_verdict(batch, id, true) = 'blocked' THEN 'dead'
                             ELSE 'pending' END
        FROM federation.members(batch, step)
    );
    RETURN CASE WHEN NOT states <@ '{dead,cancelled}' THEN 'pending'
                WHEN own.join_rule = 'all_ended' OR states = '{}' THEN 'ready'
                WHEN 'cancelled' = ANY(states) THEN 'cancelled'
                ELSE 'blocked' END;
END $$;
CREATE FUNCTION federation.lanes(in_queue text) RETURNS TABLE(batch_id bigint, is_urgent boolean, from_seq bigint, from_epoch bigint, old_runs bigint, window_size integer, weight integer, last_replay bigint, is_ready boolean)
    LANGUAGE sql STABLE
    AS $$
    WITH RECURSIVE known AS MATERIALIZED (
        SELECT * FROM unnest((SELECT shortcuts FROM federation.queues WHERE queue = in_queue))
    ), sent (id) AS (
        -- It goes backwards, because a batch's newest index entries are the live ones.
        SELECT 9223372036854775807 WHERE NOT EXISTS (SELECT FROM known)
        UNION ALL
        SELECT (SELECT j.batch_id FROM federation.jobs j WHERE state IN ('queued', 'running') AND j.batch_id < sent.id
                ORDER BY j.batch_id DESC, queue DESC LIMIT 1)
        FROM sent WHERE id > 0
    ), lanes AS (
        SELECT * FROM known
        UNION ALL
        SELECT id, is_urgent, 0, 0, 0 FROM (
            SELECT id FROM federation.sending_batches WHERE NOT EXISTS (SELECT FROM known)
            UNION SELECT id FROM sent
            UNION SELECT id FROM federation.batches WHERE id > (SELECT max(batch_id) FROM known)
        ) AS batches, (VALUES (true), (false)) AS priorities (is_urgent)
    )
    SELECT lanes.*, b.window_size, b.weight, b.last_replay, b.last_replay IS NOT NULL OR b.may_send AND coalesce(
        (SELECT true FROM federation.jobs j
         WHERE (j.batch_id, j.queue, j.is_urgent, partition) = (lanes.batch_id, in_queue, lanes.is_urgent, '') AND state = 'ready' AND seq >= lanes.from_seq
         ORDER BY seq LIMIT 1),
        (SELECT true FROM federation.jobs j
         WHERE (j.batch_id, j.queue, j.is_urgent) = (lanes.batch_id, in_queue, lanes.is_urgent) AND state = 'ready' AND partition > ''
         ORDER BY partition LIMIT 1),
        false)
    FROM lanes, LATERAL (
        SELECT b.window_size, b.weight, paused IS NULL AND cancelled_at IS NULL AS may_send,
               CASE WHEN paused = 'max_dead' THEN (
                   SELECT seq FROM (
                       SELECT seq, queue, is_urgent FROM federation.jobs j WHERE j.batch_id = b.id AND is_replay AND state = 'ready' OFFSET 0
                   ) AS j WHERE (j.queue, j.is_urgent) = (in_queue, lanes.is_urgent) ORDER BY seq DESC LIMIT 1) END AS last_replay
        FROM federation.batches b WHERE id = lanes.batch_id LIMIT 1
    ) AS b
$$;
CREATE FUNCTION federation.last_run_time(batch bigint, job uuid) RETURNS interval
    LANGUAGE sql STABLE
    AS $$
    SELECT at - started_at FROM federation.events WHERE (batch_id, id) = (batch, job) AND started_at IS NOT NULL ORDER BY seq DESC LIMIT 1
$$;
CREATE FUNCTION federation.mark_cancelled(batch bigint, job uuid) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE federation.jobs
    SET cancelled_at = clock_timestamp(),
        state = CASE WHEN state = 'dead' OR lease_until > clock_timestamp() THEN state ELSE 'cancelled' END,
        finished_at = CASE WHEN state = 'dead' OR lease_until > clock_timestamp() THEN finished_at ELSE clock_timestamp() END
    WHERE (batch_id, id) = (batch, job) AND state NOT IN ('done', 'cancelled', 'sent') AND cancelled_at IS NULL;
    INSERT INTO federation.cancels
    SELECT batch_id, coalesce(root, id), id, seq FROM federation.jobs
    WHERE (batch_id, id) = (batch, job) AND (runs > 0 OR state = 'sent')
    ON CONFLICT DO NOTHING;
END $$;
CREATE FUNCTION federation.members(batch bigint, step uuid) RETURNS TABLE(id uuid, seq bigint, state text)
    LANGUAGE sql STABLE
    AS $$
    SELECT * FROM federation.awaited(batch, step) AS member
    WHERE CASE WHEN state = 'waiting' AND seq <= (SELECT seq FROM federation.jobs WHERE (batch_id, id) = (batch, step)) THEN step NOT IN (
        WITH RECURSIVE steps (id) AS (
            SELECT member.id
            UNION SELECT next.id FROM steps, LATERAL federation.awaited(batch, steps.id) AS next WHERE next.state = 'waiting'
        ) TABLE steps
    ) ELSE true END
$$;
CREATE FUNCTION federation.nested_members(batch bigint, step uuid) RETURNS TABLE(id uuid, seq bigint, state text, blocks boolean)
    LANGUAGE sql STABLE
    AS $$
    WITH RECURSIVE steps AS (
        SELECT id, state, join_rule FROM federation.jobs WHERE (batch_id, id) = (batch, step)
        UNION
        SELECT j.* FROM steps, LATERAL (
            SELECT id, state, join_rule FROM federation.jobs
            WHERE (batch_id, join_id) = (batch, steps.id) AND join_rule IS NOT NULL AND NOT is_withdrawn
            UNION ALL
            SELECT j.* FROM federation.members(batch, steps.id) AS member, LATERAL (
                SELECT id, state, join_rule FROM federation.jobs WHERE (batch_id, id) = (batch, member.id) LIMIT 1
            ) AS j WHERE member.state = 'waiting'
        ) AS j
    )
    SELECT m.id, m.seq, m.state, bool_or(steps.state = 'waiting' AND steps.join_rule = 'all_done')
    FROM steps, LATERAL federation.members(batch, steps.id) AS m GROUP BY m.id, m.seq, m.state
$$;
CREATE FUNCTION federation.next_epoch(epoch bigint) RETURNS bigint
    LANGUAGE sql STABLE
    AS $$
    SELECT greatest(epoch + 1, (date_part('epoch', statement_timestamp()) * 1e6)::bigint)
$$;
CREATE FUNCTION federation.next_partitions(batch bigint, in_queue text, urgent boolean, after text, wanted bigint, most bigint) RETURNS TABLE(name text, room bigint, to_seq bigint)
    LANGUAGE plpgsql STABLE
    AS $$
DECLARE
    first_name text;
    previous text;
    head record;
BEGIN
    name := after;
    WHILE wanted >= 0 LOOP
        previous := name;
        name := coalesce((SELECT partition FROM federation.jobs WHERE (batch_id, queue, is_urgent) = (batch, in_queue, urgent)
                          AND state = 'ready' AND partition > previous ORDER BY partition LIMIT 1), '');
        EXIT WHEN name = first_name;
        first_name := coalesce(first_name, name);
        room := NULL;
        to_seq := NULL;
        IF most IS NOT NULL AND name <> '' THEN
            SELECT most - count(*) INTO room FROM federation.jobs
            WHERE (queue, partition) = (in_queue, name) AND length(partition) > 0 AND state IN ('queued', 'running');
            CONTINUE WHEN room <= 0;
            IF most = 1 THEN
                -- The partition's first job may be in another lane, or may wait for its retry.
                SELECT batch_id, is_urgent, seq INTO head FROM federation.jobs
                WHERE (queue, partition, state) = (in_queue, name, 'ready') AND length(partition) > 0 ORDER BY seq LIMIT 1;
                CONTINUE WHEN (head.batch_id, head.is_urgent) <> (batch, urgent) OR EXISTS (
                    SELECT FROM federation.jobs
                    WHERE (queue, partition, state) = (in_queue, name, 'scheduled') AND length(partition) > 0 AND seq < head.seq AND runs > 0);
                to_seq := head.seq;
            END IF;
        END IF;
        RETURN NEXT;
        EXIT WHEN name = '' AND previous = '';
        wanted := wanted - 1;
    END LOOP;
END $$;
CREATE FUNCTION federation.pause_at_budget(paused text, is_at_budget boolean) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT CASE WHEN is_at_budget AND paused IS DISTINCT FROM 'requested' THEN 'budget' ELSE paused END
$$;
CREATE FUNCTION federation.runnable(queue text, at_most integer DEFAULT 10000) RETURNS bigint
    LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    wanted text := queue;
    most bigint := (SELECT partition_limit FROM federation.queues q WHERE q.queue = wanted);
    is_paused boolean := EXISTS (
        SELECT FROM federation.pauses p
        WHERE (p.queue = wanted OR p.queue = '*' AND wanted <> ALL(exempt)) AND coalesce(ends_at > now(), true));
BEGIN
    RETURN (SELECT count(*) FROM (
        SELECT FROM (
            SELECT batch_id, state, is_replay FROM federation.jobs j WHERE j.queue = wanted AND state IN ('queued', 'running')
            UNION ALL
            SELECT batch_id, state, is_replay FROM federation.jobs j WHERE j.queue = wanted AND state = 'scheduled' AND not_before <= now()
        ) AS due WHERE state = 'running' OR NOT is_paused
            AND (SELECT (paused IS NULL OR paused = 'max_dead' AND is_replay) AND cancelled_at IS NULL FROM federation.batches WHERE id = batch_id)
        UNION ALL
        SELECT FROM federation.schedules s WHERE s.queue = wanted AND NOT paused AND next_at <= now() AND NOT is_paused
        UNION ALL
        SELECT FROM (SELECT * FROM federation.lanes(wanted) WHERE is_ready OFFSET 0) AS lane, LATERAL (
            SELECT FROM federation.jobs j
            WHERE (j.batch_id, j.queue, j.is_urgent) = (lane.batch_id, wanted, lane.is_urgent) AND state = 'ready'
              AND (last_replay IS NULL OR is_replay AND seq <= last_replay)
            LIMIT (SELECT 1 FROM federation.streaks s WHERE (s.batch_id, s.queue) = (nullif(lane.batch_id, 0), wanted) AND failures >= patience)
        ) AS ready WHERE NOT is_paused AND most IS NULL
        UNION ALL
        SELECT FROM (SELECT * FROM federation.lanes(wanted) WHERE is_ready OFFSET 0) AS lane,
            federation.next_partitions(lane.batch_id, wanted, lane.is_urgent, '', at_most, most) AS p, LATERAL (
            SELECT FROM federation.jobs j
            WHERE (j.batch_id, j.queue, j.is_urgent, j.partition) = (lane.batch_id, wanted, lane.is_urgent, p.name) AND state = 'ready'
              AND (last_replay IS NULL OR is_replay AND seq <= last_replay) LIMIT p.room
        ) AS ready WHERE NOT is_paused AND most IS NOT NULL
        LIMIT least(at_most, (SELECT running_limit FROM federation.queues q WHERE q.queue = wanted))
    ) AS work);
END $$;
CREATE FUNCTION federation.signal(id uuid, name text, value jsonb DEFAULT 'null'::jsonb, batch text DEFAULT NULL::text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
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
CREATE TABLE federation.job_keys (
    key text NOT NULL,
    queue text NOT NULL,
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    unique_for interval NOT NULL
);
CREATE FUNCTION federation.take_key(wanted text, in_queue text, batch bigint, job uuid, lasts interval) RETURNS federation.job_keys
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION federation.tree(batch bigint, job uuid) RETURNS TABLE(id uuid, is_open boolean)
    LANGUAGE sql STABLE
    AS $$
    WITH RECURSIVE tree AS (
        SELECT id, seq, state, cancelled_at, runs FROM federation.jobs WHERE (batch_id, id) = (batch, job)
        UNION ALL
        SELECT child.* FROM tree, LATERAL (
            SELECT id, seq, state, cancelled_at, runs FROM federation.jobs
            WHERE batch_id = batch AND parent = tree.id AND seq > tree.seq ORDER BY seq
        ) AS child WHERE tree.runs > 0 OR tree.state = 'sent'
    )
    SELECT id, state NOT IN ('done', 'dead', 'cancelled', 'sent') AND cancelled_at IS NULL FROM tree
$$;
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
CREATE TABLE federation.batch_changes (
    batch_id bigint NOT NULL,
    seq bigint NOT NULL
);
ALTER TABLE federation.batch_changes ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.batch_changes_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.batches (
    id bigint NOT NULL,
    name text NOT NULL,
    window_size integer,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    paused text,
    cancelled_at timestamp with time zone,
    budget numeric,
    max_dead bigint,
    cost numeric DEFAULT 0 NOT NULL,
    last_step uuid,
    weight integer DEFAULT 1 NOT NULL,
    reserved numeric DEFAULT 0 NOT NULL,
    refused_estimate numeric,
    pilot_rest bigint,
    rerun_of text,
    rerun_from text,
    origin text
);
ALTER TABLE federation.batches ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.batches_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.cached_steps (
    digest uuid NOT NULL,
    value bytea,
    stored_at timestamp with time zone,
    expires_at timestamp with time zone NOT NULL,
    turn uuid,
    turn_until timestamp with time zone
);
CREATE TABLE federation.cancels (
    batch_id bigint NOT NULL,
    root uuid NOT NULL,
    id uuid NOT NULL,
    marked_to bigint NOT NULL
);
CREATE TABLE federation.checkpoints (
    id uuid NOT NULL,
    payload uuid NOT NULL,
    value text NOT NULL,
    saved_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE federation.ended_sessions (
    id uuid NOT NULL,
    expires_at timestamp with time zone NOT NULL
);
CREATE TABLE federation.events (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    what text NOT NULL,
    attempt bigint,
    worker text,
    error text,
    seq bigint NOT NULL,
    started_at timestamp with time zone,
    old_body bytea
);
ALTER TABLE federation.events ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.events_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.forgotten_batches (
    name text NOT NULL,
    forgotten_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE federation.inherited_steps (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    digest uuid NOT NULL,
    queue text NOT NULL,
    name text NOT NULL,
    value bytea NOT NULL
);
CREATE TABLE federation.job_bodies (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    body bytea NOT NULL,
    traceparent text,
    tracestate text,
    created_at timestamp with time zone DEFAULT now(),
    key text
);
CREATE TABLE federation.job_costs (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    entry uuid NOT NULL,
    amount numeric NOT NULL,
    increase numeric NOT NULL,
    queue text,
    step text,
    digest uuid,
    attempt integer,
    usage jsonb,
    started_at timestamp with time zone,
    ended_at timestamp with time zone,
    is_wasted boolean DEFAULT false NOT NULL,
    error text,
    limit_name text,
    units double precision
);
CREATE TABLE federation.job_results (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    result json NOT NULL
);
CREATE TABLE federation.jobs (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    seq bigint NOT NULL,
    queue text NOT NULL,
    state text NOT NULL,
    epoch bigint DEFAULT 1 NOT NULL,
    lease_until timestamp with time zone,
    finished_at timestamp with time zone,
    reason text,
    error text,
    cause text,
    payload_epoch bigint DEFAULT federation.next_epoch((0)::bigint) NOT NULL,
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
    retained_at timestamp with time zone,
    sent_at timestamp with time zone,
    losses smallint DEFAULT 0 NOT NULL,
    runs integer DEFAULT 0 NOT NULL,
    worker text,
    started_at timestamp with time zone,
    needs_copy boolean DEFAULT false NOT NULL,
    "position" bigint,
    is_keyed boolean DEFAULT false NOT NULL,
    awaits_parent boolean DEFAULT false NOT NULL,
    is_checkpointed boolean DEFAULT false NOT NULL,
    is_withdrawn boolean DEFAULT false NOT NULL,
    waits_for text,
    is_replay boolean DEFAULT false NOT NULL,
    is_signalled boolean DEFAULT false NOT NULL,
    partition text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    checkpoint text,
    checkpoint_of uuid,
    CONSTRAINT jobs_state_check CHECK ((state = ANY (ARRAY['scheduled'::text, 'waiting'::text, 'ready'::text, 'queued'::text, 'running'::text, 'done'::text, 'dead'::text, 'cancelled'::text, 'sent'::text])))
)
WITH (fillfactor='90', autovacuum_vacuum_scale_factor='0.01');
CREATE VIEW federation.job_states AS
 SELECT j.batch_id,
    j.id,
    j.seq,
    j.queue,
    j.state,
    j.epoch,
    j.lease_until,
    j.finished_at,
    j.reason,
    j.error,
    j.cause,
    j.payload_epoch,
    j.run,
    j.attempt,
    j.crashes,
    j.not_before,
    j.is_urgent,
    j.parent,
    j.root,
    j.join_id,
    j.join_rule,
    j.cancelled_at,
    j.progress,
    j.retained_at,
    j.sent_at,
    j.losses,
    j.runs,
    j.worker,
    j.started_at,
    j.needs_copy,
    j."position",
    j.is_keyed,
    j.awaits_parent,
    j.is_checkpointed,
    j.is_withdrawn,
    j.waits_for,
    j.is_replay,
    j.is_signalled,
    j.partition,
    j.checkpoint,
    j.checkpoint_of,
    j.is_cancelled,
        CASE
            WHEN (j.state = ANY (ARRAY['done'::text, 'dead'::text, 'cancelled'::text, 'sent'::text])) THEN j.state
            WHEN ((j.state = 'running'::text) AND (j.lease_until > now())) THEN j.state
            WHEN (j.is_cancelled OR (( SELECT batches.cancelled_at
               FROM federation.batches
              WHERE (batches.id = j.batch_id)) IS NOT NULL)) THEN 'cancelled'::text
            ELSE 'pending'::text
        END AS public_state
   FROM ( SELECT j_1.batch_id,
            j_1.id,
            j_1.seq,
            j_1.queue,
            j_1.state,
            j_1.epoch,
            j_1.lease_until,
            j_1.finished_at,
            j_1.reason,
            j_1.error,
            j_1.cause,
            j_1.payload_epoch,
            j_1.run,
            j_1.attempt,
            j_1.crashes,
            j_1.not_before,
            j_1.is_urgent,
            j_1.parent,
            j_1.root,
            j_1.join_id,
            j_1.join_rule,
            j_1.cancelled_at,
            j_1.progress,
            j_1.retained_at,
            j_1.sent_at,
            j_1.losses,
            j_1.runs,
            j_1.worker,
            j_1.started_at,
            j_1.needs_copy,
            j_1."position",
            j_1.is_keyed,
            j_1.awaits_parent,
            j_1.is_checkpointed,
            j_1.is_withdrawn,
            j_1.waits_for,
            j_1.is_replay,
            j_1.is_signalled,
            j_1.partition,
            j_1.checkpoint,
            j_1.checkpoint_of,
                CASE
                    WHEN (j_1.cancelled_at IS NOT NULL) THEN true
                    WHEN (j_1.root IS NULL) THEN false
                    WHEN ( SELECT true
                       FROM federation.cancels c
                      WHERE ((c.batch_id = j_1.batch_id) AND (c.root = j_1.root))
                     LIMIT 1) THEN federation.is_under_cancel(j_1.batch_id, j_1.parent, j_1.root)
                    ELSE false
                END AS is_cancelled
           FROM federation.jobs j_1) j;
CREATE VIEW federation.job_status AS
 SELECT j.id,
    j.queue,
    j.public_state AS state,
    k.key,
        CASE
            WHEN (b.id <> 0) THEN b.name
            ELSE NULL::text
        END AS batch,
    j.parent AS parent_id,
    ( SELECT job_results.result
           FROM federation.job_results
          WHERE ((job_results.batch_id = j.batch_id) AND (job_results.id = j.id))) AS result,
    j.progress,
    j.error,
    (j.runs)::bigint AS runs,
    ( SELECT COALESCE(sum(job_costs.amount), (0)::numeric) AS "coalesce"
           FROM federation.job_costs
          WHERE ((job_costs.batch_id = j.batch_id) AND (job_costs.id = j.id))) AS cost,
    COALESCE(( SELECT job_bodies.created_at
           FROM federation.job_bodies
          WHERE ((job_bodies.batch_id = j.batch_id) AND (job_bodies.id = j.id))), b.created_at) AS created_at,
        CASE
            WHEN ((j.waits_for IS NULL) OR (j.not_before < (now() + '50 years'::interval))) THEN j.not_before
            ELSE NULL::timestamp with time zone
        END AS run_at,
    j.finished_at,
    ARRAY( SELECT jobs.id
           FROM federation.jobs
          WHERE (((jobs.batch_id = j.batch_id) AND (jobs.parent = j.id)) AND (jobs.join_rule IS NOT NULL) AND (jobs.seq > j.seq) AND (NOT jobs.is_withdrawn))
          ORDER BY jobs.seq) AS last_steps,
        CASE
            WHEN (j.state = 'waiting'::text) THEN federation.blocker(j.batch_id, j.id)
            ELSE NULL::uuid
        END AS blocked_by
   FROM ((federation.batches b
     JOIN federation.job_states j ON ((j.batch_id = b.id)))
     LEFT JOIN federation.job_keys k ON (((k.batch_id = j.batch_id) AND (k.id = j.id))));
ALTER TABLE federation.jobs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.jobs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.ledger (
    id uuid NOT NULL
);
CREATE TABLE federation.limit_states (
    name text NOT NULL,
    key text NOT NULL,
    state text NOT NULL,
    version uuid NOT NULL,
    written_at timestamp with time zone DEFAULT now() NOT NULL,
    expires_at timestamp with time zone NOT NULL
)
WITH (fillfactor='20');
CREATE TABLE federation.limits (
    name text NOT NULL,
    rule jsonb NOT NULL
);
CREATE TABLE federation.logs (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    run uuid NOT NULL,
    attempt integer NOT NULL,
    outcome text NOT NULL,
    ended_at timestamp with time zone DEFAULT now() NOT NULL,
    output bytea NOT NULL
);
CREATE TABLE federation.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE VIEW federation.open_transactions AS
 SELECT concat('process ', pg_stat_activity.pid, ' (', concat_ws(', '::text, pg_stat_activity.usename, NULLIF(pg_stat_activity.application_name, ''::text)), ')') AS name,
    GREATEST(age(pg_stat_activity.backend_xmin), age(pg_stat_activity.backend_xid)) AS age,
    pg_stat_activity.xact_start AS since
   FROM pg_stat_activity
  WHERE (((pg_stat_activity.datname = current_database()) OR (pg_stat_activity.datid IS NULL)) AND (pg_stat_activity.pid <> pg_backend_pid()) AND (pg_stat_activity.usename IS NOT NULL))
UNION ALL
 SELECT ('prepared transaction '::text || quote_literal(pg_prepared_xacts.gid)) AS name,
    age(pg_prepared_xacts.transaction) AS age,
    pg_prepared_xacts.prepared AS since
   FROM pg_prepared_xacts
  WHERE (pg_prepared_xacts.database = current_database())
UNION ALL
 SELECT ('replication slot '::text || (pg_replication_slots.slot_name)::text) AS name,
    age(pg_replication_slots.xmin) AS age,
    NULL::timestamp with time zone AS since
   FROM pg_replication_slots;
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
CREATE TABLE federation.pilot_records (
    batch_id bigint NOT NULL,
    id uuid NOT NULL
);
CREATE TABLE federation.queues (
    queue text NOT NULL,
    ran_at timestamp with time zone DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone NOT NULL,
    steady_since timestamp with time zone DEFAULT now() NOT NULL,
    feeds bigint DEFAULT 0 NOT NULL,
    hands_off boolean DEFAULT false NOT NULL,
    slots bigint DEFAULT 0 NOT NULL,
    pace double precision DEFAULT 0 NOT NULL,
    fed_at timestamp with time zone,
    turns jsonb,
    running_limit bigint,
    partition_limit bigint,
    probed_at timestamp with time zone DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone NOT NULL,
    shortcuts federation.shortcut[],
    scheduled_from timestamp with time zone
)
WITH (fillfactor='50');
CREATE TABLE federation.reservations (
    call uuid NOT NULL,
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    run uuid NOT NULL,
    amount numeric NOT NULL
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
CREATE VIEW federation.sending_batches AS
 WITH RECURSIVE ready(id) AS (
         SELECT (- (1)::bigint) AS "?column?"
        UNION ALL
         SELECT ( SELECT jobs.batch_id
                   FROM federation.jobs
                  WHERE ((jobs.state = 'ready'::text) AND (jobs.batch_id > ready_1.id))
                  ORDER BY jobs.batch_id
                 LIMIT 1) AS batch_id
           FROM ready ready_1
          WHERE (ready_1.id IS NOT NULL)
        )
 SELECT b.id,
    (b.paused IS NOT NULL) AS sends_only_replays
   FROM ready,
    LATERAL ( SELECT batches.id,
            batches.name,
            batches.window_size,
            batches.created_at,
            batches.paused,
            batches.cancelled_at,
            batches.budget,
            batches.max_dead,
            batches.cost,
            batches.last_step,
            batches.weight,
            batches.reserved,
            batches.refused_estimate
           FROM federation.batches
          WHERE (batches.id = ready.id)
         LIMIT 1) b
  WHERE ((COALESCE(b.paused, 'max_dead'::text) = 'max_dead'::text) AND (b.cancelled_at IS NULL));
CREATE TABLE federation.shared_follow_ups (
    batch_id bigint NOT NULL,
    asker uuid NOT NULL,
    id uuid NOT NULL,
    join_id uuid
);
CREATE TABLE federation.steps (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    digest uuid NOT NULL,
    queue text NOT NULL,
    name text NOT NULL,
    value bytea NOT NULL,
    reuses bigint NOT NULL,
    stored_at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (fillfactor='90');
CREATE TABLE federation.streaks (
    batch_id bigint NOT NULL,
    queue text NOT NULL,
    failures numeric NOT NULL,
    patience integer DEFAULT 10 NOT NULL,
    began_at timestamp with time zone DEFAULT now() NOT NULL,
    failed_at timestamp with time zone DEFAULT now() NOT NULL,
    job uuid NOT NULL,
    try_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE federation.waits (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    name text NOT NULL,
    sleep uuid NOT NULL,
    began_at timestamp with time zone,
    ends_at timestamp with time zone,
    has_timed_out boolean DEFAULT false NOT NULL,
    signal bytea
);
CREATE UNLOGGED TABLE federation.workers (
    id uuid NOT NULL,
    queues text[] NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    report text NOT NULL,
    slots bigint[],
    closed_connections text[]
)
WITH (fillfactor='25');
INSERT INTO federation.activity OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-31 13:11:37.97695+00', 'operator@host', 'limit set', 'llm', NULL, '3 at once, units 1000/1m');
INSERT INTO federation.activity OVERRIDING SYSTEM VALUE VALUES (2, '2026-12-31 13:11:38.009782+00', 'operator@host', 'limit queue', 'drill.pages', NULL, '1 for each partition');
INSERT INTO federation.activity OVERRIDING SYSTEM VALUE VALUES (3, '2026-12-31 13:12:08.810046+00', 'operator@host', 'batch submit', 'old', NULL, '2 added, 0 updated');
INSERT INTO federation.activity OVERRIDING SYSTEM VALUE VALUES (4, '2026-12-31 13:12:09.436196+00', 'operator@host', 'batch rerun', 'again', NULL, 'of old');
INSERT INTO federation.batches OVERRIDING SYSTEM VALUE VALUES (0, 'federation:tracked-jobs', 1000, '2026-12-31 13:11:37.813031+00', NULL, NULL, NULL, NULL, 0, NULL, 1, 0, NULL, NULL, NULL, NULL, NULL);
INSERT INTO federation.batches OVERRIDING SYSTEM VALUE VALUES (1, 'old', NULL, '2026-12-31 13:12:08.692513+00', NULL, NULL, 10, NULL, 0.50, NULL, 2, 0.00, NULL, NULL, NULL, NULL, NULL);
INSERT INTO federation.batches OVERRIDING SYSTEM VALUE VALUES (2, 'again', NULL, '2026-12-31 13:12:09.403071+00', NULL, NULL, 10, NULL, 0, NULL, 2, 0, NULL, 1, 'old', NULL, 'old');
INSERT INTO federation.events OVERRIDING SYSTEM VALUE VALUES (1, '3a017a49-8931-5477-a193-f844ae8a735f', '2026-12-31 13:12:09.18968+00', 'dead', 1, 'fedctl@host:16230', 'the page is torn', 1, '2026-12-31 13:12:08.999795+00', NULL);
INSERT INTO federation.events OVERRIDING SYSTEM VALUE VALUES (0, '01a2cc3a-b736-78e8-8d69-cf738639594b', '2026-12-31 13:12:09.945139+00', 'waiting', 1, 'fedctl@host:16230', NULL, 2, '2026-12-31 13:12:09.824911+00', NULL);
INSERT INTO federation.inherited_steps VALUES (2, '3a017a49-8931-5477-a193-f844ae8a735f', '66918d08-dc45-c270-3fc2-c5eeb99d6144', 'drill.jobs', 'first', '\x22375c6e22');
INSERT INTO federation.inherited_steps VALUES (2, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683', '7e4792ec-7bc0-7682-f27e-c2bd8847e04f', 'drill.jobs', 'first', '\x22375c6e22');
INSERT INTO federation.job_bodies VALUES (1, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683', '\x7b2276223a312c226964223a2265633063356564332d636535352d353131332d613033662d383961333064376433363833222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d33315431333a31323a30382e3730315a222c227061796c6f6164223a2277686f6c65222c22736f75726365223a2266656463746c222c226261746368223a226f6c64227d', NULL, NULL, '2026-12-31 13:12:08.692513+00', NULL);
INSERT INTO federation.job_bodies VALUES (1, '3a017a49-8931-5477-a193-f844ae8a735f', '\x7b2276223a312c226964223a2233613031376134392d383933312d353437372d613139332d663834346165386137333566222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d33315431333a31323a30382e3738315a222c227061796c6f6164223a22746f726e222c22736f75726365223a2266656463746c222c226261746368223a226f6c64227d', NULL, NULL, '2026-12-31 13:12:08.692513+00', NULL);
INSERT INTO federation.job_bodies VALUES (2, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683', '\x7b2276223a312c226964223a2265633063356564332d636535352d353131332d613033662d383961333064376433363833222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d33315431333a31323a30382e3730315a222c227061796c6f6164223a2277686f6c65222c22736f75726365223a2266656463746c222c226261746368223a22616761696e227d', NULL, NULL, '2026-12-31 13:12:09.403071+00', NULL);
INSERT INTO federation.job_bodies VALUES (2, '3a017a49-8931-5477-a193-f844ae8a735f', '\x7b2276223a312c226964223a2233613031376134392d383933312d353437372d613139332d663834346165386137333566222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d33315431333a31323a30382e3738315a222c227061796c6f6164223a22746f726e222c22736f75726365223a2266656463746c222c226261746368223a22616761696e227d', NULL, NULL, '2026-12-31 13:12:09.403071+00', NULL);
INSERT INTO federation.job_bodies VALUES (0, '01a2cc3a-b736-78e8-8d69-cf738639594b', '\x7b2276223a312c226964223a2230316132636333612d623733362d373865382d386436392d636637333836333935393462222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d33315431333a31323a30392e3738315a222c227061796c6f6164223a22726576696577222c226261746368223a2266656465726174696f6e3a747261636b65642d6a6f6273227d', NULL, NULL, '2026-12-31 13:12:09.781677+00', NULL);
INSERT INTO federation.job_costs VALUES (1, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683', '01a2cc3a-b3e7-7258-a2df-5aafa7a66775', 0.25, 0, 'drill.jobs', 'first', '7e4792ec-7bc0-7682-f27e-c2bd8847e04f', 1, '{"tokens": 5}', '2026-12-31 13:12:08.945717+00', '2026-12-31 13:12:08.962846+00', false, NULL, 'llm', 5);
INSERT INTO federation.job_costs VALUES (1, '3a017a49-8931-5477-a193-f844ae8a735f', '01a2cc3a-b458-7243-b590-d1c05968aa7e', 0.25, 0, 'drill.jobs', 'first', '66918d08-dc45-c270-3fc2-c5eeb99d6144', 1, '{"tokens": 5}', '2026-12-31 13:12:09.064785+00', '2026-12-31 13:12:09.104356+00', false, NULL, 'llm', 5);
INSERT INTO federation.job_costs VALUES (0, '01a2cc3a-b736-78e8-8d69-cf738639594b', '01a2cc3a-b787-7081-a095-5d2eeb44733b', 0.25, 0, 'drill.jobs', 'first', '77a0270f-3197-63ae-6161-0c7bc9ee2388', 1, '{"tokens": 5}', '2026-12-31 13:12:09.885126+00', '2026-12-31 13:12:09.91731+00', false, NULL, 'llm', 5);
INSERT INTO federation.job_results VALUES (1, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683', '7');
INSERT INTO federation.job_results VALUES (2, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683', '7');
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683', 1, 'drill.jobs', 'done', 1798722728844100, NULL, '2026-12-31 13:12:09.008209+00', NULL, NULL, NULL, 1798722728794372, '01a2cc3a-b3d2-7363-bc82-7193b131fd0f', 1, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-31 13:12:08.8441+00', 0, 1, 'fedctl@host:16230', '2026-12-31 13:12:08.915483+00', false, NULL, false, false, false, false, NULL, false, false, '', NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, '3a017a49-8931-5477-a193-f844ae8a735f', 2, 'drill.jobs', 'dead', 1798722728844101, NULL, '2026-12-31 13:12:09.184661+00', 'rejected', 'the page is torn', 'cc9ac7dd', 1798722728794372, '01a2cc3a-b423-720e-956e-c33f75528d72', 1, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-31 13:12:08.8441+00', 0, 1, 'fedctl@host:16230', NULL, false, NULL, false, false, false, false, NULL, false, false, '', NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (2, '3a017a49-8931-5477-a193-f844ae8a735f', 4, 'drill.jobs', 'scheduled', 1, NULL, NULL, NULL, NULL, NULL, 1798722729417037, NULL, 1, 0, '2126-12-31 13:12:09.403071+00', false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, NULL, false, NULL, false, false, false, false, 'pilot', false, false, '', NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (2, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683', 3, 'drill.jobs', 'done', 1798722729481418, NULL, '2026-12-31 13:12:09.586667+00', NULL, NULL, NULL, 1798722729417037, '01a2cc3a-b61e-753b-ad2e-ca69b90a4fce', 1, 0, NULL, false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-31 13:12:09.481418+00', 0, 1, 'fedctl@host:16230', '2026-12-31 13:12:09.502624+00', false, NULL, false, false, false, false, NULL, false, false, '', NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (0, '01a2cc3a-b736-78e8-8d69-cf738639594b', 6, 'drill.jobs', 'scheduled', 1798722729794701, NULL, NULL, NULL, NULL, NULL, 1798722729778897, '01a2cc3a-b760-74fd-9579-78ca53c3496a', 1, 0, '2126-12-07 13:12:09.942368+00', false, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '2026-12-31 13:12:09.794701+00', 0, 1, 'fedctl@host:16230', NULL, false, NULL, false, false, false, false, 'signal', false, false, 'acme', NULL, NULL);
INSERT INTO federation.ledger VALUES ('2f50e90b-d77b-6068-0f0f-1fe1f69feae7');
INSERT INTO federation.limit_states VALUES ('llm', '', '{"rule":{"concurrency":3,"calls":null,"units":{"count":1000,"seconds":60.0},"per_key":false},"own_rule":{"concurrency":null,"calls":null,"units":null,"per_key":false},"holders":[],"calls":{"next_at":0.0,"log":[]},"units":{"next_at":1798722727.135738,"log":[[1798722729.0576618,10],[1798722729.8807378,5]]},"level":null,"held_until":0.0,"refused_since":null,"cause":"","visited_at":1798722729.916942,"steady_since":1798722728.941372,"moved_at":1798722729.916942}', '0d3e3801-f825-4c8e-8db1-8125ccace642', '2026-12-31 13:12:09.917067+00', '2026-12-31 13:23:09.917067+00');
INSERT INTO federation.limits VALUES ('llm', '{"units": {"count": 1000, "seconds": 60.0}, "per_key": false, "concurrency": 3}');
INSERT INTO federation.logs VALUES (1, '3a017a49-8931-5477-a193-f844ae8a735f', '01a2cc3a-b423-720e-956e-c33f75528d72', 1, 'dead', '2026-12-31 13:12:09.178139+00', '\x746865207061676520697320746f726e0a');
INSERT INTO federation.migrations VALUES (1, '2026-12-31 13:11:37.813031+00');
INSERT INTO federation.migrations VALUES (2, '2026-12-31 13:11:37.813031+00');
INSERT INTO federation.migrations VALUES (3, '2026-12-31 13:11:37.813031+00');
INSERT INTO federation.migrations VALUES (4, '2026-12-31 13:11:37.813031+00');
INSERT INTO federation.migrations VALUES (5, '2026-12-31 13:11:37.813031+00');
INSERT INTO federation.migrations VALUES (6, '2026-12-31 13:11:37.813031+00');
INSERT INTO federation.pilot_records VALUES (2, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683');
INSERT INTO federation.queues VALUES ('drill.pages', '1970-01-01 00:00:00+00', '2026-12-31 13:11:38.001964+00', 0, false, 0, 0, NULL, NULL, NULL, 1, '1970-01-01 00:00:00+00', NULL, NULL);
INSERT INTO federation.queues VALUES ('drill.jobs', '2026-12-31 13:12:11.121643+00', '2026-12-31 13:12:08.8827+00', 3, false, 1, 2.4774985479713436, '2026-12-31 13:12:09.794637+00', '{"0": [0, "acme"]}', NULL, NULL, '1970-01-01 00:00:00+00', NULL, NULL);
INSERT INTO federation.steps VALUES (1, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683', '7e4792ec-7bc0-7682-f27e-c2bd8847e04f', 'drill.jobs', 'first', '\x22375c6e22', 0, '2026-12-31 13:12:08.962846+00');
INSERT INTO federation.steps VALUES (1, '3a017a49-8931-5477-a193-f844ae8a735f', '66918d08-dc45-c270-3fc2-c5eeb99d6144', 'drill.jobs', 'first', '\x22375c6e22', 0, '2026-12-31 13:12:09.104356+00');
INSERT INTO federation.steps VALUES (2, 'ec0c5ed3-ce55-5113-a03f-89a30d7d3683', '7e4792ec-7bc0-7682-f27e-c2bd8847e04f', 'drill.jobs', 'first', '\x22375c6e22', 1, '2026-12-31 13:12:09.543244+00');
INSERT INTO federation.steps VALUES (0, '01a2cc3a-b736-78e8-8d69-cf738639594b', '77a0270f-3197-63ae-6161-0c7bc9ee2388', 'drill.jobs', 'first', '\x22375c6e22', 0, '2026-12-31 13:12:09.91731+00');
INSERT INTO federation.streaks VALUES (1, 'drill.jobs', 0.01, 10, '2026-12-31 13:12:09.197618+00', '2026-12-31 13:12:09.197618+00', '3a017a49-8931-5477-a193-f844ae8a735f', '2026-12-31 13:12:09.197618+00');
INSERT INTO federation.waits VALUES (0, '01a2cc3a-b736-78e8-8d69-cf738639594b', 'review', '00000000-0000-0000-0000-000000000000', '2026-12-31 13:12:09.932008+00', NULL, false, NULL);
SELECT pg_catalog.setval('federation.activity_id_seq', 4, true);
SELECT pg_catalog.setval('federation.batch_changes_seq_seq', 1, true);
SELECT pg_catalog.setval('federation.batches_id_seq', 2, true);
SELECT pg_catalog.setval('federation.events_seq_seq', 2, true);
SELECT pg_catalog.setval('federation.jobs_seq_seq', 6, true);
SELECT pg_catalog.setval('federation.outages_id_seq', 1, false);
SELECT pg_catalog.setval('federation.pauses_id_seq', 1, false);
SELECT pg_catalog.setval('federation.schedule_ticks_seq_seq', 1, false);
ALTER TABLE ONLY federation.activity
    ADD CONSTRAINT activity_pkey PRIMARY KEY (id);
ALTER TABLE ONLY federation.batch_changes
    ADD CONSTRAINT batch_changes_pkey PRIMARY KEY (batch_id, seq);
ALTER TABLE ONLY federation.batches
    ADD CONSTRAINT batches_name_key UNIQUE (name);
ALTER TABLE ONLY federation.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (id);
ALTER TABLE ONLY federation.cached_steps
    ADD CONSTRAINT cached_steps_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY federation.forgotten_batches
    ADD CONSTRAINT cancelled_batches_pkey PRIMARY KEY (name);
ALTER TABLE ONLY federation.cancels
    ADD CONSTRAINT cancels_pkey PRIMARY KEY (batch_id, root, id);
ALTER TABLE ONLY federation.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (id);
ALTER TABLE ONLY federation.ended_sessions
    ADD CONSTRAINT ended_sessions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY federation.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (batch_id, id, seq);
ALTER TABLE ONLY federation.inherited_steps
    ADD CONSTRAINT inherited_steps_pkey PRIMARY KEY (batch_id, id, digest);
ALTER TABLE ONLY federation.job_bodies
    ADD CONSTRAINT job_bodies_pkey PRIMARY KEY (batch_id, id);
ALTER TABLE ONLY federation.job_costs
    ADD CONSTRAINT job_costs_pkey PRIMARY KEY (batch_id, id, entry);
ALTER TABLE ONLY federation.job_keys
    ADD CONSTRAINT job_keys_id_key UNIQUE (id);
ALTER TABLE ONLY federation.job_keys
    ADD CONSTRAINT job_keys_pkey PRIMARY KEY (key, queue);
ALTER TABLE ONLY federation.job_results
    ADD CONSTRAINT job_results_pkey PRIMARY KEY (batch_id, id);
ALTER TABLE ONLY federation.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (batch_id, id);
ALTER TABLE ONLY federation.ledger
    ADD CONSTRAINT ledger_pkey PRIMARY KEY (id);
ALTER TABLE ONLY federation.limit_states
    ADD CONSTRAINT limit_states_pkey PRIMARY KEY (name, key);
ALTER TABLE ONLY federation.limits
    ADD CONSTRAINT limits_pkey PRIMARY KEY (name);
ALTER TABLE ONLY federation.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (batch_id, id, run);
ALTER TABLE ONLY federation.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY federation.outages
    ADD CONSTRAINT outages_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY federation.pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY federation.pilot_records
    ADD CONSTRAINT pilot_records_pkey PRIMARY KEY (batch_id, id);
ALTER TABLE ONLY federation.reservations
    ADD CONSTRAINT reservations_pkey PRIMARY KEY (call);
ALTER TABLE ONLY federation.schedule_ticks
    ADD CONSTRAINT schedule_ticks_pkey PRIMARY KEY (schedule, seq);
ALTER TABLE ONLY federation.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (name);
ALTER TABLE ONLY federation.shared_follow_ups
    ADD CONSTRAINT shared_follow_ups_pkey PRIMARY KEY (batch_id, asker, id);
ALTER TABLE ONLY federation.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (batch_id, id, digest);
ALTER TABLE ONLY federation.streaks
    ADD CONSTRAINT streaks_pkey PRIMARY KEY (batch_id, queue);
ALTER TABLE ONLY federation.queues
    ADD CONSTRAINT upkeep_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY federation.waits
    ADD CONSTRAINT waits_pkey PRIMARY KEY (batch_id, id, name, sleep);
ALTER TABLE ONLY federation.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (id);
CREATE INDEX cached_steps_by_expiry ON federation.cached_steps USING btree (expires_at);
CREATE INDEX inherited_by_digest ON federation.inherited_steps USING btree (batch_id, digest, queue);
CREATE INDEX jobs_awaited ON federation.jobs USING btree (batch_id, join_id, seq) WHERE ((join_id IS NOT NULL) AND (state <> 'done'::text) AND (NOT is_withdrawn));
CREATE INDEX jobs_children ON federation.jobs USING btree (batch_id, parent, seq) WHERE (parent IS NOT NULL);
CREATE INDEX jobs_dead ON federation.jobs USING btree (batch_id, cause) WHERE (state = 'dead'::text);
CREATE INDEX jobs_in_window ON federation.jobs USING btree (batch_id, queue, is_urgent, epoch) WHERE (state = ANY (ARRAY['queued'::text, 'running'::text]));
CREATE INDEX jobs_not_due ON federation.jobs USING btree (batch_id, state) WHERE (state = ANY (ARRAY['scheduled'::text, 'waiting'::text]));
CREATE INDEX jobs_of_partition ON federation.jobs USING btree (queue, partition, state, seq) WHERE ((length(partition) > 0) AND (state = ANY (ARRAY['scheduled'::text, 'ready'::text, 'queued'::text, 'running'::text])));
CREATE INDEX jobs_prunable ON federation.jobs USING btree (queue, COALESCE(retained_at, finished_at)) WHERE ((batch_id = 0) AND (state = ANY (ARRAY['done'::text, 'cancelled'::text, 'sent'::text])));
CREATE INDEX jobs_ready ON federation.jobs USING btree (batch_id, queue, is_urgent, partition, seq) WHERE (state = 'ready'::text);
CREATE INDEX jobs_replayed ON federation.jobs USING btree (batch_id, seq) WHERE (is_replay AND (state = 'ready'::text));
CREATE INDEX jobs_scheduled ON federation.jobs USING btree (queue, not_before) WHERE (state = 'scheduled'::text);
CREATE INDEX jobs_to_copy ON federation.jobs USING btree (queue, seq) WHERE ((state = 'dead'::text) AND needs_copy);
CREATE INDEX jobs_waiting ON federation.jobs USING btree (queue, id) WHERE (state = 'waiting'::text);
CREATE INDEX last_steps_by_join ON federation.jobs USING btree (batch_id, join_id) WHERE (join_rule IS NOT NULL);
CREATE INDEX last_steps_by_parent ON federation.jobs USING btree (batch_id, parent, seq) WHERE (join_rule IS NOT NULL);
CREATE INDEX schedules_due ON federation.schedules USING btree (queue, next_at) WHERE (NOT paused);
CREATE INDEX shared_by_join ON federation.shared_follow_ups USING btree (batch_id, join_id);
ALTER TABLE ONLY federation.schedule_ticks
    ADD CONSTRAINT schedule_ticks_schedule_fkey FOREIGN KEY (schedule) REFERENCES federation.schedules(name) ON DELETE CASCADE;
