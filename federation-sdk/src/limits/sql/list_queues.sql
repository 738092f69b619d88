SELECT queue, running_limit AS running, partition_limit AS running_per_partition,
       (SELECT count(*) FROM federation.jobs WHERE queue = q.queue AND state IN ('queued', 'running')) AS in_use,
       (SELECT count(*) FROM (
            SELECT FROM federation.lanes(q.queue) AS lane, LATERAL (
                SELECT FROM federation.jobs WHERE (batch_id, queue, is_urgent) = (lane.batch_id, q.queue, lane.is_urgent) AND state = 'ready' OFFSET 0
            ) AS ready WHERE is_ready LIMIT 10000
        ) AS jobs) AS waiting
FROM federation.queues q WHERE coalesce(running_limit, partition_limit) IS NOT NULL ORDER BY queue
