-- The jobs of batch $1 that a rerun of the queues $2 starts with, in their order: the records, and
-- what the jobs that keep their results have asked for.
DECLARE rerun NO SCROLL CURSOR FOR
WITH RECURSIVE selected AS (
    SELECT id, seq, state, queue FROM federation.jobs WHERE batch_id = $1 AND NOT is_withdrawn AND parent IS NULL AND join_rule IS NULL
    UNION ALL
    SELECT j.* FROM selected, LATERAL (
        SELECT id, seq, state, queue FROM federation.jobs WHERE (batch_id, parent) = ($1, selected.id) AND seq > selected.seq AND NOT is_withdrawn OFFSET 0
    ) AS j WHERE selected.state = 'done' AND selected.queue <> ALL($2::text[])
)
SELECT id FROM selected ORDER BY seq
