-- These dead jobs are in their DLQ now.
UPDATE federation.jobs j SET needs_copy = false
FROM unnest($1::bigint[], $2::uuid[]) AS copied (batch_id, id) WHERE (j.batch_id, j.id) = (copied.batch_id, copied.id)
