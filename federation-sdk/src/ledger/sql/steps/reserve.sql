-- Reserves $5 of batch $1's budget for call $2 of job $3 in run $4, and returns true. If only other
-- reservations are in its way, it returns null. If the budget can never cover it, the batch pauses.
WITH needless AS MATERIALIZED (
    SELECT FROM federation.reservations WHERE call = $2
    UNION ALL
    SELECT WHERE (SELECT budget FROM federation.batches WHERE id = $1) IS NULL
), judged AS (
    UPDATE federation.batches
    SET reserved = reserved + CASE WHEN cost + amount <= budget AND cost < budget THEN amount ELSE 0 END,
        refused_estimate = CASE WHEN cost + amount > budget THEN amount ELSE refused_estimate END,
        paused = federation.pause_at_budget(paused, cost + amount > budget OR cost >= budget)
    FROM CAST($5::text AS numeric) AS amount
    WHERE id = $1 AND NOT EXISTS (TABLE needless) AND (cost + reserved + amount <= budget OR cost + amount > budget OR cost >= budget)
    RETURNING amount, cost + amount <= budget AND cost < budget AS fits
), noted AS (
    INSERT INTO federation.reservations SELECT $2, $1, $3, $4, amount FROM judged WHERE fits
)
SELECT CASE WHEN EXISTS (TABLE needless) THEN true ELSE (SELECT fits FROM judged) END
