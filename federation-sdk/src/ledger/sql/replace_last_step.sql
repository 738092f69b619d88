-- Gives the waiting last step $2 of batch $1 the body and the rule that its parent asks for now,
-- and gives the children $5 that stay their places $6.
WITH stored AS (
    UPDATE federation.job_bodies SET body = $3 WHERE (batch_id, id) = ($1, $2)
), placed AS (
    UPDATE federation.jobs j SET position = kept.position
    FROM unnest($5::uuid[], $6::bigint[]) AS kept (id, position)
    WHERE (j.batch_id, j.id) = ($1, kept.id) AND j.position IS DISTINCT FROM kept.position
)
UPDATE federation.jobs SET join_rule = $4, payload_epoch = federation.next_epoch(payload_epoch) WHERE (batch_id, id) = ($1, $2)
