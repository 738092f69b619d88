-- Ends the waits of those of the jobs $2 of the batches $1 that wait for a retry, in the name of $3.
WITH due AS MATERIALIZED (
    SELECT j.* FROM unnest($1::bigint[], $2::uuid[]) AS given (batch_id, id), LATERAL (
        SELECT batch_id, id, queue, state, waits_for FROM federation.jobs WHERE (batch_id, id) = (given.batch_id, given.id) LIMIT 1 FOR NO KEY UPDATE
    ) AS j WHERE state = 'scheduled' AND waits_for = 'retry'
), released AS (
    UPDATE federation.jobs j SET state = 'ready', not_before = now() FROM due WHERE (j.batch_id, j.id) = (due.batch_id, due.id)
), noted AS (
    INSERT INTO federation.events (batch_id, id, what, worker) SELECT batch_id, id, 'hurried', $3 FROM due
)
SELECT batch_id, queue, count(*) AS jobs FROM due GROUP BY batch_id, queue
