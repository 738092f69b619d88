-- The batches that have changes to pass on, a limit of dead jobs to check, or a cancel to finish.
SELECT * FROM (
    SELECT id, name, cancelled_at IS NOT NULL AS is_cancelled,
           (SELECT true FROM federation.batch_changes WHERE batch_id = b.id LIMIT 1) IS TRUE AS has_changes,
           CASE WHEN cancelled_at IS NOT NULL OR max_dead IS NOT NULL AND paused IS NULL THEN federation.has_pending(id) END AS is_open
    FROM federation.batches b WHERE id <> 0 OFFSET 0
) AS b WHERE has_changes OR is_open
