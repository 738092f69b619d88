-- Tries to lock the keys of queues $1 until the transaction ends: alone if $2, or else with others.
-- It takes the locks in order, and none after the first that it cannot have.
SELECT NOT EXISTS (
    SELECT FROM (SELECT DISTINCT hashtextextended('federation:keys:' || queue, 0) AS lock FROM unnest($1::text[]) AS queue ORDER BY 1) AS locks
    WHERE NOT CASE WHEN $2 THEN pg_try_advisory_xact_lock(lock) ELSE pg_try_advisory_xact_lock_shared(lock) END
)
