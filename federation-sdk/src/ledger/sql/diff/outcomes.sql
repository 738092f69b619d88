-- A row for each of the jobs $2 of batch $1.
SELECT body, (SELECT result::text FROM federation.job_results WHERE (batch_id, id) = ($1, given.id)) AS result,
       (SELECT error FROM federation.jobs WHERE (batch_id, id) = ($1, given.id) AND state = 'dead') AS error
FROM unnest($2::uuid[]) AS given (id), LATERAL (SELECT body FROM federation.job_bodies WHERE (batch_id, id) = ($1, given.id) LIMIT 1) AS stored
