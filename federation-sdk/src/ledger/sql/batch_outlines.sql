SELECT name, created_at, cancelled_at IS NOT NULL AS is_cancelled,
       (SELECT count(*) FROM federation.jobs WHERE batch_id = b.id AND state = 'dead') AS dead,
       coalesce((SELECT true FROM federation.jobs WHERE batch_id = b.id AND state IN ('queued', 'running') ORDER BY queue LIMIT 1),
                (SELECT true FROM federation.jobs WHERE batch_id = b.id AND state = 'ready' ORDER BY queue LIMIT 1),
                (SELECT true FROM federation.jobs WHERE batch_id = b.id AND state = 'scheduled' ORDER BY state LIMIT 1),
                false) AS has_due_jobs
FROM federation.batches b WHERE id <> 0 ORDER BY id
