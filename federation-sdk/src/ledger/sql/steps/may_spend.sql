-- Whether job $2 of batch $1 may make a call. A pause for an estimate that did not fit leaves the calls
-- that have their reservation, and one at the limit of dead jobs leaves the replays.
SELECT NOT EXISTS (
    SELECT FROM federation.batches WHERE id = $1 AND (cost >= budget OR cost + reserved > budget OR paused = 'requested'
        OR paused = 'max_dead' AND NOT (SELECT is_replay FROM federation.jobs WHERE (batch_id, id) = ($1, $2)))
)
