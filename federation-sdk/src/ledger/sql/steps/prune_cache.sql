-- Deletes some expired values, and returns whether there may be more.
WITH expired AS (
    DELETE FROM federation.cached_steps WHERE digest = ANY(ARRAY(
        SELECT digest FROM federation.cached_steps
        WHERE expires_at < now() AND coalesce(turn_until < now() - interval '1 hour', true)
        ORDER BY expires_at LIMIT 200 FOR UPDATE SKIP LOCKED
    )) RETURNING true
)
SELECT count(*) = 200 FROM expired
