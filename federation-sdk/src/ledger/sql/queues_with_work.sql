-- Each recursion steps through an index from one queue to the next, so the cost does not grow with the jobs.
WITH RECURSIVE ready (batch_id, queue) AS (
    SELECT -1::bigint, '' UNION ALL
    SELECT next.* FROM ready, LATERAL (
        SELECT batch_id, queue FROM federation.jobs WHERE state = 'ready' AND (batch_id, queue) > (ready.batch_id, ready.queue)
        ORDER BY batch_id, queue LIMIT 1
    ) AS next
), scheduled (queue) AS (
    SELECT '' UNION ALL
    SELECT (SELECT min(queue) FROM federation.jobs WHERE state = 'scheduled' AND queue > scheduled.queue)
    FROM scheduled WHERE queue IS NOT NULL
), waiting (queue) AS (
    SELECT '' UNION ALL
    SELECT (SELECT min(queue) FROM federation.jobs WHERE state = 'waiting' AND queue > waiting.queue)
    FROM waiting WHERE queue IS NOT NULL
)
SELECT queue FROM (
    SELECT queue FROM ready UNION TABLE scheduled UNION TABLE waiting
    UNION SELECT queue FROM federation.queues UNION SELECT queue FROM federation.schedules
) AS found WHERE queue <> ''
