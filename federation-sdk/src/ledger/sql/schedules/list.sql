SELECT name, queue, cron, zone, payload::text, overlap, paused, next_at, error, now()
FROM federation.schedules WHERE name = $1 OR $1 IS NULL ORDER BY name
