-- The jobs of each queue that are due and unclaimed, and whether any process does its upkeep.
WITH due AS (
    SELECT j.queue, false AS is_sent FROM federation.sending_batches b, LATERAL (
        SELECT queue FROM federation.jobs WHERE batch_id = b.id AND state = 'ready' OFFSET 0
    ) AS j WHERE NOT sends_only_replays
    UNION ALL
    SELECT queue, true FROM federation.jobs WHERE state = 'queued'
    UNION ALL
    SELECT queue, false FROM federation.jobs j WHERE state = 'scheduled' AND not_before <= now()
      AND (SELECT paused IS NULL AND cancelled_at IS NULL FROM federation.batches WHERE id = j.batch_id)
)
SELECT queue, count(*) FILTER (WHERE NOT is_sent) AS held, count(*) FILTER (WHERE is_sent) AS queued,
       EXISTS (SELECT FROM federation.queues WHERE queue = due.queue AND ran_at > now() - interval '30 s') AS has_sender
FROM due GROUP BY queue
