-- The queues whose tracked jobs wait to retry, up to 10,000, while none succeeds: many have failed in a
-- row, or no run has ended for some seconds since one failed.
SELECT s.queue, jobs, error FROM federation.streaks s, LATERAL (
    SELECT count(*) AS jobs, min(error) AS error FROM (
        SELECT error FROM federation.jobs j
        WHERE (j.batch_id, j.queue) = (0, s.queue) AND state = 'scheduled' AND waits_for = 'retry' AND not_before > now() LIMIT 10000
    ) AS retrying
) AS counted
WHERE batch_id = 0 AND jobs > 0 AND (failures >= 10 OR failures >= 1 AND failed_at < now() - interval '5 s')
