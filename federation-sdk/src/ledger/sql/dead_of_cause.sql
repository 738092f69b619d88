-- Up to $4 jobs of batch $1 that died of a cause in $2 by $3, apart from $5. Those that ran least come
-- first, so that one bad job cannot be its group's canary every time.
SELECT id FROM federation.jobs
WHERE batch_id = $1 AND state = 'dead' AND cause = ANY($2) AND finished_at <= $3 AND id <> ALL($5)
ORDER BY runs, seq LIMIT $4
