-- The jobs of batch $1 and queue $2 in state $3, of which it looks at $4 at most. With patterns $5, one must
-- match a job's key, payload or error, unless its id is among $6. It gives the first $8 by order $7.
WITH cancelled AS MATERIALIZED (
    SELECT id FROM federation.batches WHERE cancelled_at IS NOT NULL
), looked_at AS NOT MATERIALIZED (
    SELECT batch_id, id, seq, state, error, runs, started_at, finished_at FROM (
        -- This repeats `public_state`, in a form that can use the indexes and reads each batch once.
        SELECT *, state = 'running' AND lease_until > now() AS is_running,
               is_cancelled OR batch_id = ANY(ARRAY(TABLE cancelled)) AS is_over,
               waits_for IS NOT DISTINCT FROM 'retry' AS has_failed
        FROM federation.job_states
    ) AS j
    WHERE ($1::bigint IS NULL OR batch_id = $1) AND ($2::text IS NULL OR queue = $2) AND CASE $3::text
        WHEN 'running' THEN is_running
        WHEN 'open' THEN state IN ('scheduled', 'waiting', 'ready', 'queued', 'running') AND (is_running OR NOT is_over)
        WHEN 'pending' THEN state IN ('scheduled', 'waiting', 'ready', 'queued', 'running') AND NOT is_running AND NOT is_over
        WHEN 'due' THEN state IN ('scheduled', 'ready', 'queued') AND NOT is_over AND (state = 'queued'
            OR (state = 'ready' OR not_before <= now()) AND batch_id <> ALL(ARRAY(SELECT id FROM federation.batches WHERE paused IS NOT NULL)))
        WHEN 'retrying' THEN state = 'scheduled' AND not_before > now() AND has_failed AND NOT is_over
        WHEN 'waiting' THEN state IN ('scheduled', 'waiting') AND (state = 'waiting' OR not_before > now() AND NOT has_failed) AND NOT is_over
        WHEN 'cancelled' THEN state NOT IN ('done', 'dead', 'sent') AND (state = 'cancelled' OR NOT is_running AND is_over)
        ELSE $3 IS NULL OR state = $3 END
), candidates AS NOT MATERIALIZED (
    SELECT * FROM looked_at WHERE $4::bigint IS NULL
    UNION ALL
    SELECT * FROM (SELECT * FROM looked_at WHERE $4 IS NOT NULL ORDER BY batch_id DESC, id DESC LIMIT $4) AS some_of_them
), patterns AS MATERIALIZED (
    -- Bytes are read in the database's own encoding, which need not hold every character.
    SELECT lower(convert_from(pattern, getdatabaseencoding())) FROM unnest($5::bytea[]) AS pattern
), matches AS NOT MATERIALIZED (
    SELECT * FROM candidates j WHERE $5 IS NULL OR id = ANY($6) OR (
        SELECT said LIKE ANY(ARRAY(TABLE patterns)) OR CASE WHEN envelope LIKE ANY(ARRAY(TABLE patterns))
            -- What stands before and after the payload in its envelope must not match.
            THEN regexp_replace(substr(envelope, strpos(envelope, '"payload":') + 10), '(,"(source|parent_id|batch)":"([^"\\]|\\.)*")*}$', '')
                 LIKE ANY(ARRAY(TABLE patterns)) END
        FROM (
            SELECT lower(convert_from(body, getdatabaseencoding())) AS envelope,
                   lower(convert_from(convert_to(concat(key, chr(10), j.error), 'UTF8'), getdatabaseencoding())) AS said
            FROM federation.job_bodies WHERE (batch_id, id) = (j.batch_id, j.id) OFFSET 0
        ) AS texts
    )
), first AS (
    SELECT batch_id, id, count(*) OVER () AS total FROM matches j LEFT JOIN (
        SELECT batch_id, id, sum(amount) AS cost FROM federation.job_costs
        WHERE $7::text = 'cost' AND ($1 IS NULL OR batch_id = $1) AND ($2 IS NULL OR queue = $2) GROUP BY batch_id, id
    ) AS costs USING (batch_id, id)
    ORDER BY cost DESC NULLS LAST,
             CASE WHEN $7 = 'time' AND runs > 0 THEN coalesce(coalesce(finished_at, now()) - started_at, federation.last_run_time(batch_id, id)) END DESC NULLS LAST,
             CASE $7 WHEN 'newest' THEN -seq ELSE seq END
    LIMIT $8
)
SELECT coalesce(array_agg(batch_id), '{}') AS batches, coalesce(array_agg(id), '{}') AS ids, coalesce(max(total), 0) AS total,
       $4 IS NOT NULL AND EXISTS (SELECT FROM looked_at OFFSET $4) AS is_partial
FROM first
