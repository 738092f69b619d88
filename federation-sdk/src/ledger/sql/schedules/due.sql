SELECT name FROM federation.schedules
WHERE queue = $1 AND NOT paused AND next_at <= now() AND (retry_at IS NULL OR retry_at <= now())
ORDER BY next_at LIMIT 100
