-- The value of step $1 if it is at most $2 seconds old. Otherwise call $3 takes the turn for $4
-- seconds, unless another has it. With $5 it may take a turn that has lapsed.
WITH fresh AS MATERIALIZED (
    SELECT value FROM federation.cached_steps
    WHERE digest = $1 AND expires_at > now() AND stored_at > now() - make_interval(secs => $2)
), taken AS (
    INSERT INTO federation.cached_steps AS known (digest, expires_at, turn, turn_until)
    SELECT $1, now(), $3, now() + make_interval(secs => $4) WHERE NOT EXISTS (SELECT FROM fresh)
    ON CONFLICT (digest) DO UPDATE SET turn = $3, turn_until = excluded.turn_until
    -- A value that was stored while this statement ran is found by the next.
    WHERE (known.turn IS NULL OR known.turn = $3 OR $5 AND known.turn_until < now())
      AND known.stored_at IS NOT DISTINCT FROM (SELECT stored_at FROM federation.cached_steps WHERE digest = $1)
    RETURNING true
)
SELECT (SELECT value FROM fresh), EXISTS (SELECT FROM taken) AS has_turn
