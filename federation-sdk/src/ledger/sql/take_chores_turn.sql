-- Gives a row to the one process that does the chores of queue $1, every $2 seconds. It says
-- whether they have run for $3 seconds with no gap. A gap may have been an outage of Postgres, in
-- which no worker could renew a lease.
INSERT INTO federation.queues AS last (queue, ran_at, hands_off, slots)
SELECT $1, now(), $4, (
    SELECT coalesce(sum(slots[array_position(queues, $1)]), 0) FROM federation.workers WHERE seen_at > now() - interval '15 s' AND $1 = ANY(queues)
) FROM set_config('synchronous_commit', 'off', true)
ON CONFLICT (queue) DO UPDATE
SET ran_at = now(), hands_off = $4, slots = excluded.slots,
    steady_since = CASE WHEN last.ran_at < now() - interval '10 s' THEN now() ELSE last.steady_since END
WHERE $4 AND NOT last.hands_off OR last.ran_at NOT BETWEEN now() - make_interval(secs => $2) AND now() + interval '10 s'
RETURNING steady_since < now() - make_interval(secs => $3)
