UPDATE federation.schedules SET paused = true WHERE name = $1
