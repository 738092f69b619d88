-- Stores call $4 of step $3 with its value $7, cost $8 and usage $9, and returns whether that value
-- stands. Storing a call again adds nothing. $15 is whether a call was made at all. The
-- batch is locked first, as `forget` does, so that the two cannot deadlock.
WITH job AS MATERIALIZED (
    SELECT WHERE CASE WHEN $1::bigint < 0 THEN true
                      WHEN $1 = 0 OR EXISTS (SELECT FROM federation.batches WHERE id = $1 FOR KEY SHARE)
                      THEN EXISTS (SELECT FROM federation.jobs WHERE (batch_id, id) = ($1, $2::uuid)) END
), stored AS (
    INSERT INTO federation.steps (batch_id, id, digest, queue, name, value, reuses)
    SELECT $1, $2, $3, $5, $6, $7, ($4::uuid IS NULL)::int FROM job WHERE $7::bytea IS NOT NULL
    ON CONFLICT DO NOTHING RETURNING true
), paid AS (
    INSERT INTO federation.job_costs (batch_id, id, entry, amount, increase, queue, step, digest, attempt, usage, started_at, ended_at, is_wasted, error, limit_name, units)
    SELECT $1, $2, $4, $8::text::numeric, 0, $5, $6, $3, $10::bigint, $9::text::jsonb, now() - make_interval(secs => $11), now(),
           NOT EXISTS (SELECT FROM stored), $12, $16, $17
    FROM job WHERE $15 AND $1 >= 0 ON CONFLICT DO NOTHING RETURNING amount
), freed AS (
    DELETE FROM federation.reservations WHERE call = $4 AND EXISTS (SELECT FROM job) RETURNING amount
), counted AS (
    UPDATE federation.batches
    SET cost = cost + spent, reserved = reserved - unreserved, paused = federation.pause_at_budget(paused, spent > 0 AND cost + spent >= budget)
    FROM (SELECT coalesce((TABLE paid), 0) AS spent, coalesce((TABLE freed), 0) AS unreserved) AS amounts
    WHERE id = $1 AND $1 > 0 AND spent + unreserved > 0 RETURNING cost >= budget
), cached AS (
    -- $13 is the step's digest in the cache, and $14 how many seconds the value lasts there.
    INSERT INTO federation.cached_steps AS known (digest, value, stored_at, expires_at)
    SELECT $13, $7, now(), now() + make_interval(secs => $14) WHERE $13::uuid IS NOT NULL AND $7 IS NOT NULL
    ON CONFLICT (digest) DO UPDATE SET value = $7, stored_at = now(), expires_at = greatest(known.expires_at, excluded.expires_at), turn = NULL, turn_until = NULL
), passed_on AS (
    UPDATE federation.cached_steps SET turn = NULL, turn_until = NULL WHERE digest = $13 AND turn = $4 AND $7 IS NULL
)
SELECT EXISTS (SELECT FROM stored) AS stands, (TABLE counted) IS TRUE AS is_at_budget
