-- A child that set no result is followed to the last step of its first join, and so on.
SELECT body, state, result, error FROM (
    SELECT *, sum(size) OVER (ORDER BY n) - size AS before FROM (
        SELECT n, body, state, result, error, octet_length(body) + coalesce(octet_length(result), 0) AS size
        FROM unnest($2::uuid[]) WITH ORDINALITY AS given (id, n), LATERAL (
            SELECT body FROM federation.job_bodies WHERE batch_id = $1 AND id = given.id LIMIT 1
        ) AS stored, LATERAL (
            WITH RECURSIVE chain AS (
                SELECT id, seq, state, error FROM federation.jobs WHERE batch_id = $1 AND id = given.id
                UNION ALL
                SELECT step.* FROM chain, LATERAL (
                    SELECT id, seq, state, error FROM federation.jobs
                    WHERE batch_id = $1 AND parent = chain.id AND join_rule IS NOT NULL AND NOT is_withdrawn ORDER BY seq LIMIT 1
                ) AS step
                WHERE chain.state = 'done'
                  AND (SELECT id FROM federation.job_results WHERE batch_id = $1 AND id = chain.id) IS NULL
            )
            SELECT state, error, (SELECT result::text FROM federation.job_results WHERE batch_id = $1 AND id = chain.id)
            FROM chain ORDER BY seq DESC LIMIT 1
        ) AS last
    ) AS sized
) AS summed WHERE before < $3 ORDER BY n
