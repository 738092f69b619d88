SELECT count(*) FROM (
    SELECT FROM federation.jobs WHERE batch_id = $1 AND state <> 'done' AND NOT is_withdrawn
    GROUP BY coalesce(root, id)
    HAVING bool_and(root IS NOT NULL)
       AND coalesce(root, id) IS DISTINCT FROM (SELECT last_step FROM federation.batches WHERE id = $1)
) AS open
