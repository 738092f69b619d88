-- Records what became of tickets that no claim will follow. $4 is each one's next state: 'ready'
-- if the broker did not take it, 'dead' with the error $5 if it never will, or 'sent'.
WITH changed AS (
    UPDATE federation.jobs j
    SET state = given.state, finished_at = CASE WHEN given.state <> 'ready' THEN now() END,
        reason = CASE given.state WHEN 'dead' THEN 'oversized' END, cause = given.cause, error = coalesce(given.error, j.error)
    FROM unnest($1::bigint[], $2::uuid[], $3::bigint[], $4::text[], $5::text[], $6::text[]) AS given (batch_id, id, epoch, state, error, cause)
    WHERE (j.batch_id, j.id) = (given.batch_id, given.id) AND (j.state, j.epoch) IS NOT DISTINCT FROM ('queued', given.epoch)
    RETURNING j.batch_id, j.id, j.state, j.error
)
INSERT INTO federation.events (batch_id, id, what, error) SELECT batch_id, id, state, error FROM changed WHERE state = 'dead'
