SELECT count(*) FROM (
    SELECT DISTINCT root FROM federation.jobs WHERE batch_id = $1 AND root IS NOT NULL AND state <> 'done' AND NOT is_withdrawn
) AS open
WHERE (SELECT state = 'done' AND join_rule IS NULL FROM federation.jobs WHERE batch_id = $1 AND id = open.root)
