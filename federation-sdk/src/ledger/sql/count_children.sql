-- The children of job $2 in batch $1. A key can give an ancestor's id to a later job, so a child must be the newer.
SELECT public_state AS state, count(*) AS jobs FROM federation.job_states
WHERE (batch_id, parent) = ($1, $2) AND seq > (SELECT seq FROM federation.jobs WHERE (batch_id, id) = ($1, $2))
GROUP BY 1
