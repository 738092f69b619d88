-- Whether all that the pilot of batch $1 can run has run.
SELECT NOT EXISTS (
    SELECT FROM federation.jobs WHERE batch_id = $1 AND state IN ('scheduled', 'waiting', 'ready', 'queued', 'running') AND CASE
        WHEN waits_for = 'pilot' AND state IN ('scheduled', 'waiting') THEN false
        WHEN state = 'waiting' THEN parent IS NOT NULL AND federation.join_verdict($1, id, false) IN ('ready', 'cancelled')
        ELSE true END
)
