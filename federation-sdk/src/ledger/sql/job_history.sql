-- Job $1 in each batch that has it.
SELECT s.id, j.batch_id, s.batch, s.queue, s.error, s.key, s.run_at, s.progress::text, s.result::text, s.cost::float8, s.parent_id,
       j.reason, j.is_urgent AS priority, j.cancelled_at, j.checkpoint, j.join_id AS last_step,
       (s.state = 'pending' AND j.waits_for = 'retry' AND j.not_before > now()) IS TRUE AS is_retrying,
       b.cancelled_at IS NOT NULL AS is_batch_cancelled,
       (SELECT body FROM federation.job_bodies WHERE (batch_id, id) = (b.id, $1)) AS envelope,
       CASE WHEN s.state <> 'pending' OR b.id = 0 THEN s.state WHEN j.state IN ('queued', 'running') THEN 'queued' ELSE 'held' END AS state,
       CASE WHEN s.state <> 'pending' THEN NULL WHEN j.awaits_parent THEN 'parent'
            WHEN j.state = 'waiting' THEN 'join' WHEN b.paused <> 'max_dead' OR b.paused IS NOT NULL AND NOT j.is_replay THEN 'resume'
            WHEN j.not_before > now() THEN coalesce(nullif(j.waits_for, 'retry'), 'time') WHEN j.state IN ('queued', 'running') THEN 'worker'
            WHEN j.runs = 0 AND EXISTS (SELECT FROM federation.streaks f WHERE (f.batch_id, f.queue) = (nullif(b.id, 0), j.queue) AND failures >= patience) THEN 'success'
            WHEN EXISTS (SELECT FROM federation.queues q WHERE q.queue = j.queue
                         AND (running_limit IS NOT NULL OR partition_limit IS NOT NULL AND j.partition <> '')) THEN 'turn'
            ELSE 'sending' END AS waiting_for
FROM federation.batches b, LATERAL (SELECT * FROM federation.jobs WHERE (batch_id, id) = (b.id, $1) LIMIT 1) AS j,
     LATERAL (SELECT * FROM federation.job_status WHERE id = j.id AND coalesce(batch, 'federation:tracked-jobs') = b.name LIMIT 1) AS s
ORDER BY b.id
