-- The jobs of batch $1 that a rerun of the queues $2 starts with, in their order: the records, and
-- what the jobs of other queues have asked for.
DECLARE rerun NO SCROLL CURSOR FOR
WITH kept AS MATERIALIZED (
    SELECT id FROM federation.jobs WHERE batch_id = $1 AND queue <> ALL($2::text[]) AND NOT is_withdrawn
)
SELECT id FROM (
    SELECT id, seq FROM federation.jobs WHERE batch_id = $1 AND NOT is_withdrawn AND parent IS NULL AND join_rule IS NULL
    UNION ALL
    SELECT j.id, j.seq FROM federation.jobs j JOIN kept ON kept.id = j.parent WHERE j.batch_id = $1 AND NOT j.is_withdrawn
    UNION
    SELECT j.id, j.seq FROM federation.shared_follow_ups s JOIN kept ON kept.id = s.asker JOIN federation.jobs j USING (batch_id)
    WHERE s.batch_id = $1 AND j.id = s.id
) AS selected ORDER BY seq
