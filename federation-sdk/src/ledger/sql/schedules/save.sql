-- Returns no row if nothing changed. The next tick moves only if the timetable does, so
-- that frequent deploys cannot keep a schedule from firing. Only a new row has no `xmax`.
INSERT INTO federation.schedules AS old (name, queue, cron, zone, payload, overlap, next_at)
VALUES ($1, $2, $3, $4, $5::jsonb, $6, $7)
ON CONFLICT (name) DO UPDATE SET
    queue = $2, cron = $3, zone = $4, payload = $5::jsonb, overlap = $6, error = NULL, retry_at = NULL,
    next_at = CASE WHEN (upper(old.cron), old.zone) = (upper($3), $4) THEN old.next_at ELSE $7 END
WHERE (old.queue, old.cron, old.zone, old.payload::text, old.overlap) <> ($2, $3, $4, $5::jsonb::text, $6)
RETURNING xmax = 0
