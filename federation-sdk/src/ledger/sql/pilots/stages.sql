-- The seconds for which each queue's slots would be busy with the runs of batch $1 so far, if all were used.
SELECT coalesce(sum(seconds), 0)::float8 / greatest(1, (
    SELECT least(slots, running_limit, (SELECT window_size FROM federation.batches WHERE id = $1)) FROM federation.queues q WHERE q.queue = runs.queue
)) FROM (
    SELECT queue, date_part('epoch', finished_at - started_at) AS seconds FROM federation.jobs WHERE batch_id = $1 AND started_at IS NOT NULL
    UNION ALL
    SELECT (SELECT queue FROM federation.jobs WHERE (batch_id, id) = ($1, e.id)), date_part('epoch', at - started_at)
    FROM federation.events e WHERE batch_id = $1 AND started_at IS NOT NULL
) AS runs GROUP BY queue
