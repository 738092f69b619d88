-- The error of a job of batch $1 that waits for its retry in queue $2.
SELECT error FROM federation.jobs WHERE batch_id = $1 AND queue = $2 AND state = 'scheduled' AND waits_for = 'retry' AND not_before > now() LIMIT 1
