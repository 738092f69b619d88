UPDATE federation.schedules SET paused = false, next_at = $2, error = NULL, retry_at = NULL
WHERE name = $1 AND paused
