-- Begins a pilot of batch $1 if $2 asks for one and the batch has no job yet. Returns whether it is in one.
WITH begun AS (
    UPDATE federation.batches SET pilot_rest = 0
    WHERE id = $1 AND $2 AND NOT EXISTS (SELECT FROM federation.jobs WHERE batch_id = $1) RETURNING id
)
SELECT EXISTS (TABLE begun) OR pilot_rest IS NOT NULL FROM federation.batches WHERE id = $1
