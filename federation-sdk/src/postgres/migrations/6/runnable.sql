-- The work that a queue's workers could do now, for an autoscaler. It stops counting at `at_most`.
CREATE FUNCTION federation.runnable(queue text, at_most integer DEFAULT 10000) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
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
REVOKE ALL ON FUNCTION federation.runnable FROM PUBLIC;
