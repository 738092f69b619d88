SELECT id, queue, public_state AS state, CASE state WHEN 'dead' THEN error END AS error, join_rule IS NOT NULL AS is_last_step
FROM federation.job_states
WHERE (batch_id, parent) = ($1, $2) AND seq > (SELECT seq FROM federation.jobs WHERE (batch_id, id) = ($1, $2))
ORDER BY join_rule IS NULL, array_position('{dead,running,pending}', public_state), seq LIMIT $3
