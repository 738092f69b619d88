-- Up to $3 waiting last steps that job $2 of batch $1 is or has made, each with the first $4 dead
-- jobs that block it.
SELECT step.id AS last_step, step.queue, awaited.* FROM (
    SELECT id, queue, parent, seq FROM (
        SELECT * FROM federation.job_states WHERE (batch_id, id) = ($1, $2)
        UNION ALL SELECT * FROM federation.job_states WHERE (batch_id, parent) = ($1, $2) AND join_rule IS NOT NULL AND id <> $2
    ) AS j WHERE state = 'waiting' AND public_state = 'pending' ORDER BY seq LIMIT $3
) AS step, LATERAL (
    SELECT count(*) FILTER (WHERE state NOT IN ('waiting', 'dead', 'cancelled')) AS pending,
           count(*) FILTER (WHERE state = 'dead' AND blocks) AS dead,
           coalesce((array_agg(id ORDER BY seq) FILTER (WHERE state = 'dead' AND blocks))[:$4::int], '{}') AS blockers
    FROM (
        SELECT id, seq, state, blocks FROM federation.nested_members($1, step.id)
        UNION ALL SELECT id, seq, state, true FROM federation.jobs WHERE (batch_id, id) = ($1, step.parent) AND state NOT IN ('done', 'sent')
        UNION ALL SELECT id, seq, state, true FROM federation.jobs WHERE step.parent IS NULL AND batch_id = $1 AND state <> 'done'
    ) AS member
) AS awaited ORDER BY step.seq
