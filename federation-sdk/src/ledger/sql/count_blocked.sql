-- The waiting last steps of batch $1 that have a dead member or a dead parent. Any dead job
-- blocks the batch's own.
WITH dead AS MATERIALIZED (
    SELECT id, join_id FROM federation.jobs WHERE batch_id = $1 AND state = 'dead' AND cancelled_at IS NULL
)
SELECT count(*) FROM (
    SELECT id FROM (
        SELECT join_id AS id FROM dead
        UNION SELECT last_step FROM federation.batches WHERE id = $1 AND EXISTS (SELECT FROM dead)
        UNION SELECT join_id FROM federation.shared_follow_ups WHERE batch_id = $1
    ) AS step
    WHERE (SELECT state = 'waiting' AND join_rule = 'all_done' AND (parent IS NULL OR step.id IN (SELECT join_id FROM dead)
                  OR federation.join_verdict($1, id, false) = 'blocked')
           FROM federation.jobs WHERE (batch_id, id) = ($1, step.id))
    UNION
    SELECT step.id FROM dead, LATERAL (
        SELECT id FROM federation.jobs WHERE (batch_id, parent) = ($1, dead.id) AND join_rule IS NOT NULL AND state = 'waiting' OFFSET 0
    ) AS step
) AS blocked
