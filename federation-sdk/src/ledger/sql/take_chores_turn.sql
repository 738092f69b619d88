-- Gives a row to the one process that does the chores of queue $1, every $2 seconds. It says
-- whether they have run for $3 seconds with no gap. A gap may have been an outage of Postgres, in
-- which no worker could renew a lease.
INSERT INTO federation.queues AS last (queue, ran_at)
SELECT $1, now() FROM set_config('synchronous_commit', 'off', true)
ON CONFLICT (queue) DO UPDATE
SET ran_at = now(), steady_since = CASE WHEN last.ran_at < now() - interval '10 s' THEN now() ELSE last.steady_since END
WHERE last.ran_at NOT BETWEEN now() - make_interval(secs => $2) AND now() + interval '10 s'
RETURNING steady_since < now() - make_interval(secs => $3)
