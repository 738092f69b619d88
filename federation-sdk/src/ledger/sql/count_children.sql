-- The children of job $2 in batch $1. A key can give an ancestor's id to a later job, so a child must be the newer.
SELECT count(*) AS total, count(*) FILTER (WHERE public_state = 'pending') AS pending,
       count(*) FILTER (WHERE public_state = 'running') AS running, count(*) FILTER (WHERE state IN ('done', 'sent')) AS done,
       count(*) FILTER (WHERE state = 'dead') AS dead, count(*) FILTER (WHERE public_state = 'cancelled') AS cancelled
FROM federation.job_states
WHERE (batch_id, parent) = ($1, $2) AND seq > (SELECT seq FROM federation.jobs WHERE (batch_id, id) = ($1, $2))
