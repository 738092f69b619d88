-- Gives a row for each id that it covers, with NULLs for a job that has no result.
SELECT queue, body, result FROM (
    SELECT *, sum(size) OVER (ORDER BY n) - size AS before FROM (
        SELECT n, queue, body, result, coalesce(octet_length(body) + octet_length(result), 0) AS size
        FROM unnest($2::uuid[]) WITH ORDINALITY AS given (id, n) LEFT JOIN LATERAL (
            SELECT result::text,
                   (SELECT queue FROM federation.jobs WHERE batch_id = $1 AND id = given.id),
                   (SELECT body FROM federation.job_bodies WHERE batch_id = $1 AND id = given.id)
            FROM federation.job_results WHERE batch_id = $1 AND id = given.id LIMIT 1
        ) AS stored ON true
    ) AS sized
) AS summed WHERE before < $3 ORDER BY n
