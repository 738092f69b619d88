-- While any transaction stays open, Postgres keeps the index entries of the jobs that pass, and a
-- scan must step over them all. So one process for each queue then scans now and again, and notes
-- where the live entries start. The feeder and the poll start from there.

-- What keeps Postgres from removing old rows in this database. `age` counts transactions.
CREATE VIEW federation.open_transactions AS
SELECT concat('process ', pid, ' (', concat_ws(', ', usename, nullif(application_name, '')), ')') AS name,
       greatest(age(backend_xmin), age(backend_xid)) AS age, xact_start AS since
FROM pg_stat_activity
WHERE (datname = current_database() OR datid IS NULL) AND pid <> pg_backend_pid() AND usename IS NOT NULL
UNION ALL
SELECT 'prepared transaction ' || quote_literal(gid), age(transaction), prepared
FROM pg_prepared_xacts WHERE database = current_database()
UNION ALL
SELECT 'replication slot ' || slot_name, age(xmin), NULL FROM pg_replication_slots;

CREATE TYPE federation.shortcut AS (
    batch_id bigint, is_urgent boolean,
    -- Where the lane's ready jobs start, and those in its window.
    from_seq bigint, from_epoch bigint,
    -- The runs that are older than `from_epoch`.
    old_runs bigint
);

ALTER TABLE federation.queues
    -- Null unless scans are slow.
    ADD shortcuts federation.shortcut[],
    ADD scheduled_from timestamptz;

-- A lane is a batch's jobs of one queue and one priority. These are all that may have ready jobs,
-- tickets or runs. `is_ready` is whether one has ready jobs and may send them. At its batch's limit of
-- dead jobs it may send only replays, and `last_replay` is the `seq` of the last.
CREATE FUNCTION federation.lanes(in_queue text)
RETURNS TABLE (batch_id bigint, is_urgent boolean, from_seq bigint, from_epoch bigint, old_runs bigint, window_size integer,
               weight integer, last_replay bigint, is_ready boolean)
LANGUAGE sql STABLE AS $$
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

-- Renews a queue's shortcuts, or drops them. A job that becomes ready behind a shortcut, such as
-- a retry, waits for the next call. The slower the scan, the longer the queue's chores rest.
CREATE FUNCTION federation.find_shortcuts(in_queue text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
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
REVOKE ALL ON FUNCTION federation.find_shortcuts FROM PUBLIC;
