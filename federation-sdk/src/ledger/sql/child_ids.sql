-- The children of last step $2 in batch $1. Those of a batch's own are the submitted records.
SELECT coalesce((
    SELECT CASE WHEN parent IS NULL THEN ARRAY(
        SELECT id FROM federation.jobs WHERE batch_id = $1 AND parent IS NULL AND join_rule IS NULL ORDER BY seq
    ) ELSE ARRAY(
        SELECT id FROM federation.jobs WHERE (batch_id, parent) = ($1, j.parent) AND join_id = $2 AND NOT is_withdrawn ORDER BY position
    ) END FROM federation.jobs j WHERE (batch_id, id) = ($1, $2) AND join_rule IS NOT NULL
), '{}')
