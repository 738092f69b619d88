-- A pause for an estimate that did not fit leaves the calls that have their reservation.
SELECT NOT EXISTS (
    SELECT FROM federation.batches WHERE id = $1 AND (paused <> 'budget' OR cost >= budget OR cost + reserved > budget)
)
