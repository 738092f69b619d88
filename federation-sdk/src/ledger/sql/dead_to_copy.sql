-- Locks the next dead jobs of queue $1 that its DLQ lacks, up to about $2 bytes.
SELECT *, false AS is_plain, (SELECT id FROM federation.ledger) AS ledger FROM (
    SELECT *, sum(octet_length(body)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(body) AS bytes_before
    FROM (
        SELECT batch_id, id, seq, epoch, attempt, crashes, is_urgent AS priority, reason, error, worker, finished_at AS at FROM federation.jobs
        WHERE queue = $1 AND state = 'dead' AND needs_copy ORDER BY seq LIMIT 200 FOR NO KEY UPDATE SKIP LOCKED
    ) AS j, LATERAL (
        SELECT body, traceparent, tracestate FROM federation.job_bodies WHERE (batch_id, id) = (j.batch_id, j.id) LIMIT 1
    ) AS b
) AS sized WHERE bytes_before < $2
