-- The queues for which batch $1 has ready jobs.
WITH RECURSIVE ready (queue) AS (
    SELECT '' UNION ALL
    SELECT (SELECT min(queue) FROM federation.jobs WHERE batch_id = $1 AND state = 'ready' AND queue > ready.queue)
    FROM ready WHERE queue IS NOT NULL
)
SELECT queue FROM ready WHERE queue <> ''
