-- The batches that have ready jobs and may send them. The recursion steps through the index from
-- one batch to the next, so the cost grows with neither the jobs nor the batches that have ended.
CREATE VIEW federation.sending_batches AS
WITH RECURSIVE ready (id) AS (
    SELECT -1::bigint
    UNION ALL
    SELECT (SELECT batch_id FROM federation.jobs WHERE state = 'ready' AND batch_id > ready.id ORDER BY batch_id LIMIT 1)
    FROM ready WHERE id IS NOT NULL
)
SELECT b.id FROM ready, LATERAL (SELECT * FROM federation.batches WHERE id = ready.id LIMIT 1) AS b
WHERE b.paused IS NULL AND b.cancelled_at IS NULL;

CREATE OR REPLACE VIEW federation.job_status AS
SELECT j.id, j.queue, j.public_state AS state, k.key,
       CASE WHEN b.id <> 0 THEN b.name END AS batch,
       j.parent AS parent_id,
       (SELECT result FROM federation.job_results WHERE (batch_id, id) = (j.batch_id, j.id)) AS result,
       j.progress, j.error, j.runs::bigint,
       (SELECT coalesce(sum(amount), 0) FROM federation.job_costs WHERE (batch_id, id) = (j.batch_id, j.id)) AS cost,
       coalesce((SELECT created_at FROM federation.job_bodies WHERE (batch_id, id) = (j.batch_id, j.id)), b.created_at) AS created_at,
       CASE WHEN j.waits_for IS NULL OR j.not_before < now() + interval '50 years' THEN j.not_before END AS run_at, j.finished_at,
       ARRAY(SELECT id FROM federation.jobs
             WHERE (batch_id, parent) = (j.batch_id, j.id) AND join_rule IS NOT NULL AND seq > j.seq AND NOT is_withdrawn
             ORDER BY seq) AS last_steps,
       CASE WHEN j.state = 'waiting' THEN federation.blocker(j.batch_id, j.id) END AS blocked_by
FROM federation.batches b
JOIN federation.job_states j ON j.batch_id = b.id
LEFT JOIN federation.job_keys k ON (k.batch_id, k.id) = (j.batch_id, j.id);
