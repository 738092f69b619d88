-- Makes ready the next jobs of queue $1 whose time has come.
WITH due AS MATERIALIZED (
    SELECT batch_id, id FROM federation.jobs WHERE queue = $1 AND state = 'scheduled' AND not_before <= now()
      AND not_before >= coalesce((SELECT scheduled_from FROM federation.queues WHERE queue = $1), '-infinity')
    ORDER BY not_before LIMIT 1000 FOR UPDATE SKIP LOCKED
), released AS (
    UPDATE federation.jobs j SET state = 'ready' FROM due WHERE (j.batch_id, j.id) = (due.batch_id, due.id)
)
SELECT EXISTS (SELECT FROM due)
