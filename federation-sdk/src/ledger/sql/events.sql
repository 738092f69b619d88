-- All that happened to job $2 of batch $1. Only what is unusual has an event, and the row tells the rest.
WITH stored AS (SELECT * FROM federation.events WHERE (batch_id, id) = ($1, $2)),
     job AS (SELECT * FROM federation.jobs WHERE (batch_id, id) = ($1, $2))
SELECT at, what, attempt, worker, error, old_body FROM (
    SELECT at, what, attempt, worker, error, old_body, 1 AS rank FROM stored
    UNION ALL SELECT started_at, 'started', attempt, worker, NULL, NULL, 0 FROM stored WHERE started_at IS NOT NULL
    UNION ALL SELECT started_at, 'started', attempt, worker, NULL, NULL, 0 FROM job WHERE started_at IS NOT NULL
    UNION ALL SELECT finished_at, state, CASE state WHEN 'done' THEN attempt END, CASE state WHEN 'done' THEN worker END, NULL, NULL, 2
    FROM job WHERE state IN ('done', 'cancelled', 'sent') AND NOT EXISTS (SELECT FROM stored WHERE what = job.state)
) AS event ORDER BY at, rank
