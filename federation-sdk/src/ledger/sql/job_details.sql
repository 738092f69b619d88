SELECT batch_id, CASE WHEN b.id <> 0 THEN b.name ELSE '' END AS batch, b.paused IS NOT NULL AS is_paused, state,
       not_before > now() IS TRUE AS is_early, reason, is_urgent, j.cancelled_at, join_id, checkpoint,
       (SELECT body FROM federation.job_bodies WHERE (batch_id, id) = (b.id, $1))
FROM federation.batches b, LATERAL (SELECT * FROM federation.jobs WHERE (batch_id, id) = (b.id, $1) LIMIT 1) AS j
ORDER BY b.id
