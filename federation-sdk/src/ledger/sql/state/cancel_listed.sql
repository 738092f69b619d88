-- Cancels those of the jobs $2 of the batches $1 that have not ended, or with $4 are dead, in the name of $3.
WITH open AS MATERIALIZED (
    SELECT j.* FROM unnest($1::bigint[], $2::uuid[]) AS given (batch_id, id), LATERAL (
        SELECT batch_id, id, state, cancelled_at, state = 'dead' OR lease_until > now() AS stays
        FROM federation.jobs WHERE (batch_id, id) = (given.batch_id, given.id) LIMIT 1 FOR UPDATE
    ) AS j WHERE state NOT IN ('done', 'cancelled', 'sent') AND (state <> 'dead' OR $4) AND cancelled_at IS NULL
), noted AS (
    INSERT INTO federation.events (batch_id, id, what, worker)
    SELECT batch_id, id, CASE WHEN stays THEN 'cancel_requested' ELSE 'cancelled' END, $3 FROM open
)
SELECT count(federation.mark_cancelled(batch_id, id)) FROM open
