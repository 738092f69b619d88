-- Gives tickets to the next ready jobs of queue $1, as far as each batch's window has room: at
-- most $2 jobs and about $3 bytes, and if $4 is set, of that batch alone. If a relay hands off the
-- queue's tracked jobs, only it sends them, with $5. It hands off none that a last step waits for.
WITH windows AS MATERIALIZED (
    -- Urgent jobs have a window of their own. A running tracked job takes no room.
    SELECT lane.*, window_size - used.tickets - CASE batch_id WHEN 0 THEN 0 ELSE used.runs + old_runs END AS room, used.tickets, used.runs
    FROM federation.ready_lanes($1) AS lane, LATERAL (
        SELECT count(*) FILTER (WHERE state = 'queued') AS tickets, count(*) FILTER (WHERE state = 'running') AS runs
        FROM federation.jobs
        WHERE (batch_id, queue, is_urgent) = (lane.batch_id, $1, lane.is_urgent) AND state IN ('queued', 'running') AND epoch >= from_epoch
    ) AS used WHERE batch_id = coalesce($4, batch_id)
      AND (batch_id <> 0 OR $5 OR (SELECT hands_off FROM federation.queues WHERE queue = $1) IS NOT TRUE)
), open AS MATERIALIZED (
    -- Waiting for a quarter of the window lets many jobs share this statement.
    SELECT * FROM windows w WHERE room > 0 AND (room >= window_size / 4 OR tickets < window_size / 4) AND CASE
        WHEN NOT is_urgent OR runs = 0 OR NOT EXISTS (
            SELECT FROM federation.jobs WHERE (batch_id, queue, is_urgent) = (w.batch_id, $1, true) AND state = 'ready' AND seq >= from_seq
            OFFSET window_size
        ) THEN true
        -- A broker with strict priorities would starve normal jobs behind this backlog. So it gets
        -- no more tickets while normal ones wait, until a third of the runs are normal.
        ELSE (SELECT count(*) FILTER (WHERE state = 'queued') = 0 OR 2 * count(*) FILTER (WHERE state = 'running') >= w.runs
              FROM federation.jobs WHERE queue = $1 AND NOT is_urgent AND state IN ('queued', 'running')) END
    ORDER BY is_urgent DESC
), turn AS (
    -- If another feed has committed since this one counted, this one sends nothing. That one goes on.
    INSERT INTO federation.queues AS q (queue, feeds) SELECT $1, 1 WHERE EXISTS (SELECT FROM open)
    ON CONFLICT (queue) DO UPDATE SET feeds = q.feeds + 1
    WHERE q.feeds = (SELECT feeds FROM federation.queues WHERE queue = $1) RETURNING 1
), next AS MATERIALIZED (
    SELECT open.batch_id, j.* FROM open, LATERAL (
        SELECT id, seq FROM federation.jobs
        WHERE (batch_id, queue, is_urgent) = (open.batch_id, $1, open.is_urgent) AND state = 'ready' AND seq >= from_seq
        ORDER BY seq LIMIT least(room, $2) FOR NO KEY UPDATE SKIP LOCKED
    ) AS j WHERE EXISTS (SELECT FROM turn) LIMIT $2
), sized AS MATERIALIZED (
    SELECT next.*, b.*, sum(octet_length(body)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(body) AS bytes_before
    FROM next, LATERAL (
        SELECT body, traceparent, tracestate FROM federation.job_bodies WHERE (batch_id, id) = (next.batch_id, next.id) LIMIT 1
    ) AS b
)
UPDATE federation.jobs j SET state = 'queued', epoch = federation.next_epoch(epoch), sent_at = statement_timestamp()
FROM sized WHERE (j.batch_id, j.id) = (sized.batch_id, sized.id) AND bytes_before < $3
  -- The body is as old as this statement, so a row that was edited since then is left for the next.
  AND j.payload_epoch = (SELECT payload_epoch FROM federation.jobs WHERE (batch_id, id) = (sized.batch_id, sized.id))
RETURNING j.batch_id, j.id, j.seq, epoch, sent_at AS at, attempt, crashes, is_urgent AS priority, body, traceparent, tracestate,
          NULL AS reason, NULL AS error, NULL AS worker, $5 AND j.batch_id = 0 AND join_id IS NULL AND join_rule IS NULL AS is_plain,
          (SELECT id FROM federation.ledger) AS ledger
