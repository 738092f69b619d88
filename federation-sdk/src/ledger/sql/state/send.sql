-- Gives tickets to the next ready jobs of queue $1, as far as each batch's window has room: at
-- most $2 jobs and about $3 bytes, and if $4 is set, of that batch alone. If a relay hands off the
-- queue's tracked jobs, only it sends them, with $5. It hands off none that a last step waits for.
WITH windows AS MATERIALIZED (
    -- Urgent jobs go first, in a window of their own. A running tracked job takes no room.
    SELECT b.id AS batch_id, next.is_urgent, window_size, window_size - used.jobs AS room, used.tickets
    FROM federation.sending_batches b, LATERAL (
        SELECT is_urgent FROM federation.jobs WHERE (batch_id, queue) = (b.id, $1) AND state = 'ready'
        ORDER BY is_urgent DESC, seq LIMIT 1
    ) AS next, LATERAL (
        SELECT count(*) FILTER (WHERE state = 'queued' OR b.id <> 0) AS jobs, count(*) FILTER (WHERE state = 'queued') AS tickets
        FROM federation.jobs
        WHERE (batch_id, queue) = (b.id, $1) AND state IN ('queued', 'running') AND is_urgent >= next.is_urgent
    ) AS used WHERE b.id = coalesce($4, b.id)
      AND (b.id <> 0 OR $5 OR (SELECT hands_off FROM federation.queues WHERE queue = $1) IS NOT TRUE)
), open AS MATERIALIZED (
    -- Waiting for a quarter of the window lets many jobs share this statement.
    SELECT * FROM windows WHERE room > 0 AND (room >= window_size / 4 OR tickets < window_size / 4)
), turn AS (
    -- If another feed has committed since this one counted, this one sends nothing. That one goes on.
    INSERT INTO federation.queues AS q (queue, feeds) SELECT $1, 1 WHERE EXISTS (SELECT FROM open)
    ON CONFLICT (queue) DO UPDATE SET feeds = q.feeds + 1
    WHERE q.feeds = (SELECT feeds FROM federation.queues WHERE queue = $1) RETURNING 1
), next AS MATERIALIZED (
    SELECT open.batch_id, j.* FROM open, LATERAL (
        SELECT id, seq FROM federation.jobs
        WHERE (batch_id, queue, is_urgent) = (open.batch_id, $1, open.is_urgent) AND state = 'ready'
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
