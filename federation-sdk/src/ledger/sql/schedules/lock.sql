SELECT cron, zone, next_at, clock_timestamp() AS now FROM federation.schedules WHERE name = $1 FOR UPDATE
