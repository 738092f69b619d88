SELECT name, created_at, cancelled_at IS NOT NULL AS is_cancelled, federation.has_pending(id) AS has_pending, dead, died_at
FROM federation.batches b, LATERAL (
    SELECT count(*) AS dead, max(finished_at) AS died_at FROM federation.jobs WHERE batch_id = b.id AND state = 'dead'
) AS deaths WHERE id <> 0 ORDER BY id
