UPDATE federation.schedules SET error = $2, retry_at = now() + interval '10 s' WHERE name = (
    SELECT name FROM federation.schedules WHERE name = $1 AND next_at <= now() FOR UPDATE SKIP LOCKED
)
