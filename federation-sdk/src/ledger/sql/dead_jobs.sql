-- The next $3 dead jobs of batch $1 after the id $2.
SELECT id, queue, reason, coalesce(error, '') AS error, attempt AS attempts, finished_at AS failed_at,
       (SELECT body FROM federation.job_bodies WHERE (batch_id, id) = (j.batch_id, j.id)) AS envelope
FROM (SELECT * FROM federation.jobs WHERE batch_id = $1 AND state = 'dead' AND id > $2 ORDER BY id LIMIT $3) AS j
