-- Job $1 in each batch that has it.
SELECT s.id, j.batch_id, s.batch, s.queue, s.error, s.key, s.run_at, s.progress::text, s.result::text, s.cost::float8, s.parent_id,
       j.reason, j.is_urgent AS priority, j.cancelled_at, j.checkpoint, j.join_id AS last_step,
       (SELECT body FROM federation.job_bodies WHERE (batch_id, id) = (b.id, $1)) AS envelope,
       CASE WHEN s.state <> 'pending' OR b.id = 0 THEN s.state WHEN j.state IN ('queued', 'running') THEN 'queued' ELSE 'held' END AS state,
       CASE WHEN s.state <> 'pending' THEN NULL WHEN j.awaits_parent THEN 'parent'
            WHEN j.state = 'waiting' THEN 'join' WHEN b.paused IS NOT NULL THEN 'resume'
            WHEN j.not_before > now() THEN coalesce(j.waits_for, 'time') WHEN j.state IN ('queued', 'running') THEN 'worker'
            WHEN EXISTS (SELECT FROM federation.queues q WHERE q.queue = j.queue
                         AND (running_limit IS NOT NULL OR partition_limit IS NOT NULL AND j.partition <> '')) THEN 'turn'
            ELSE 'sending' END AS waiting_for
FROM federation.batches b, LATERAL (SELECT * FROM federation.jobs WHERE (batch_id, id) = (b.id, $1) LIMIT 1) AS j,
     LATERAL (SELECT * FROM federation.job_status WHERE id = j.id AND coalesce(batch, 'federation:tracked-jobs') = b.name LIMIT 1) AS s
ORDER BY b.id
