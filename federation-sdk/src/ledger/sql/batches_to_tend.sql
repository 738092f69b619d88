-- The batches that have changes to pass on, a limit of dead jobs to check, or a cancel to finish.
SELECT * FROM (
    SELECT id, name, cancelled_at IS NOT NULL AS is_cancelled,
           (SELECT true FROM federation.batch_changes WHERE batch_id = b.id LIMIT 1) IS TRUE AS has_changes,
           CASE WHEN cancelled_at IS NOT NULL OR max_dead IS NOT NULL AND paused IS NULL THEN coalesce(
               (SELECT true FROM federation.jobs WHERE batch_id = b.id AND state IN ('queued', 'running') ORDER BY queue LIMIT 1),
               (SELECT true FROM federation.jobs WHERE batch_id = b.id AND state = 'ready' ORDER BY queue LIMIT 1),
               (SELECT true FROM federation.jobs WHERE batch_id = b.id AND state IN ('scheduled', 'waiting') ORDER BY state LIMIT 1))
           END AS is_open
    FROM federation.batches b WHERE id <> 0 OFFSET 0
) AS b WHERE has_changes OR is_open
