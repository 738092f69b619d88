-- What each record of batch $1's pilot has cost with its descendants, and how many of those are dead.
SELECT coalesce(sum((SELECT sum(amount) FROM federation.job_costs WHERE (batch_id, id) = ($1, j.id))), 0)::float8 AS cost,
       count(*) FILTER (WHERE state = 'dead') AS dead
FROM federation.jobs j JOIN federation.pilot_records p ON (p.batch_id, p.id) = ($1, coalesce(j.root, j.id))
WHERE j.batch_id = $1 GROUP BY p.id
-- A record that was cancelled has not shown its cost.
HAVING NOT bool_or(j.id = p.id AND state = 'cancelled')
