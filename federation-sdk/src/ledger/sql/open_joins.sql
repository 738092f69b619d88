-- The waiting last steps of job $2 in batch $1, apart from $3, each with its children. There are
-- none unless the run $4 has the job's row, or the job is a plain one that has not succeeded before.
SELECT id, is_checkpointed,
       ARRAY(SELECT id FROM federation.jobs WHERE (batch_id, parent) = ($1, $2) AND join_id = step.id AND NOT is_withdrawn) AS children
FROM federation.jobs step
WHERE (batch_id, parent) = ($1, $2) AND join_rule IS NOT NULL AND state = 'waiting' AND id <> ALL($3)
  AND CASE WHEN $4::uuid IS NULL THEN awaits_parent
           ELSE (SELECT run = $4 AND state = 'running' AND seq < step.seq FROM federation.jobs WHERE (batch_id, id) = ($1, $2)) END
ORDER BY seq
