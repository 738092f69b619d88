-- Begins or looks at the wait $3, $4 of job $2 in batch $1. Its first look sets its end, $5 seconds from now.
INSERT INTO federation.waits AS known (batch_id, id, name, sleep, began_at, ends_at, has_timed_out)
SELECT $1, $2, $3, $4, now(), now() + make_interval(secs => $5), $5 = 0 IS TRUE
WHERE $1::bigint < 0 OR EXISTS (SELECT FROM federation.jobs WHERE (batch_id, id) = ($1, $2))
ON CONFLICT (batch_id, id, name, sleep) DO UPDATE
SET began_at = coalesce(known.began_at, now()), ends_at = coalesce(known.ends_at, excluded.ends_at),
    has_timed_out = known.signal IS NULL AND coalesce(known.ends_at, excluded.ends_at) <= now() IS TRUE
RETURNING signal, has_timed_out, date_part('epoch', ends_at - now()) AS time_left
