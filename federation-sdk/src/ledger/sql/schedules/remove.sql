DELETE FROM federation.schedules WHERE name = $1 RETURNING true
