-- The jobs of batch $1 that are known by their ids, among $2, and the other children of the jobs $3.
SELECT j.id, CASE WHEN is_child THEN parent END AS parent, queue, state, join_rule IS NOT NULL AS is_last_step,
       (SELECT md5(result::text) FROM federation.job_results WHERE (batch_id, id) = ($1, j.id)) AS digest
FROM (
    SELECT j.*, false AS is_child FROM unnest($2::uuid[]) AS given (id), LATERAL (
        SELECT * FROM federation.jobs WHERE (batch_id, id) = ($1, given.id) LIMIT 1
    ) AS j WHERE is_keyed OR parent IS NULL AND (join_rule IS NULL OR j.id = (SELECT last_step FROM federation.batches WHERE id = $1))
    UNION ALL
    SELECT j.*, true FROM unnest($3::uuid[]) AS given (id), LATERAL (
        SELECT * FROM federation.jobs WHERE (batch_id, parent) = ($1, given.id) AND NOT is_keyed OFFSET 0
    ) AS j
) AS j WHERE NOT is_withdrawn ORDER BY seq
