UPDATE federation.schedules SET next_at = $2, error = NULL, retry_at = NULL WHERE name = $1
