-- Removes the limit $1, with what it has learnt, or else the caps of that queue. Returns whether there was any.
WITH rules AS (
    DELETE FROM federation.limits WHERE name = $1 RETURNING true
), states AS (
    -- The permits and the calls in the period stay, since the workers' own rule may need them.
    UPDATE federation.limit_states SET state = (state::jsonb - '{level,held_until,refused_since}'::text[])::text, version = repeat('0', 32)::uuid,
        expires_at = least(expires_at, CASE WHEN written_at < now() - interval '1 min' THEN now() END)
    WHERE name = $1 AND expires_at > now() RETURNING true
), caps AS (
    UPDATE federation.queues SET running_limit = NULL, partition_limit = NULL
    WHERE queue = $1 AND coalesce(running_limit, partition_limit) IS NOT NULL AND NOT EXISTS (TABLE rules) RETURNING true
)
SELECT EXISTS (TABLE rules) OR EXISTS (TABLE states) OR EXISTS (TABLE caps)
