-- The batches that have ready jobs and may send some. The recursion steps through the index from
-- one batch to the next, so the cost grows with neither the jobs nor the batches that have ended.
CREATE VIEW federation.sending_batches AS
WITH RECURSIVE ready (id) AS (
    SELECT -1::bigint
    UNION ALL
    SELECT (SELECT batch_id FROM federation.jobs WHERE state = 'ready' AND batch_id > ready.id ORDER BY batch_id LIMIT 1)
    FROM ready WHERE id IS NOT NULL
)
SELECT b.id, b.paused IS NOT NULL AS sends_only_replays FROM ready, LATERAL (SELECT * FROM federation.batches WHERE id = ready.id LIMIT 1) AS b
WHERE coalesce(b.paused, 'max_dead') = 'max_dead' AND b.cancelled_at IS NULL;

-- How long the latest run took that ended without success.
CREATE FUNCTION federation.last_run_time(batch bigint, job uuid) RETURNS interval LANGUAGE sql STABLE AS $$
    SELECT at - started_at FROM federation.events WHERE (batch_id, id) = (batch, job) AND started_at IS NOT NULL ORDER BY seq DESC LIMIT 1
$$;

-- Whether a batch has jobs that have not ended. Each part reads one index.
CREATE FUNCTION federation.has_pending(batch bigint) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT coalesce((SELECT true FROM federation.jobs WHERE batch_id = batch AND state IN ('queued', 'running') ORDER BY queue LIMIT 1),
                    (SELECT true FROM federation.jobs WHERE batch_id = batch AND state = 'ready' ORDER BY queue LIMIT 1),
                    (SELECT true FROM federation.jobs WHERE batch_id = batch AND state IN ('scheduled', 'waiting') ORDER BY state LIMIT 1),
                    false)
$$;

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
