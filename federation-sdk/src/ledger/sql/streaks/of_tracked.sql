-- The queues whose tracked jobs wait to retry while none succeeds: many have failed in a row, or some
-- seconds after a failure there has been no success, or nothing else is left to run. It looks at the
-- 10,000 jobs of each queue that are due soonest.
SELECT q.queue, jobs, error FROM federation.queues q LEFT JOIN federation.streaks s ON (s.batch_id, s.queue) = (0, q.queue), LATERAL (
    SELECT count(*) AS jobs, min(error) AS error FROM (
        SELECT batch_id, waits_for, error FROM federation.jobs j
        WHERE j.queue = q.queue AND state = 'scheduled' AND not_before > now() ORDER BY not_before LIMIT 10000
    ) AS soonest WHERE batch_id = 0 AND waits_for = 'retry'
) AS counted
WHERE jobs > 0 AND (failures >= 10 OR (failed_at < now() - interval '5 s') IS NOT FALSE AND (failures >= 1 OR NOT EXISTS (
    SELECT FROM federation.jobs j WHERE (j.batch_id, j.queue) = (0, q.queue) AND state IN ('queued', 'running')
)))
