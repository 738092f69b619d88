WITH pruned AS (
    DELETE FROM federation.schedule_ticks WHERE schedule = $1 AND seq <= (
        SELECT seq FROM federation.schedule_ticks WHERE schedule = $1
        ORDER BY seq DESC OFFSET $4 - 1 LIMIT 1
    )
)
INSERT INTO federation.schedule_ticks (schedule, due_at, job) VALUES ($1, $2, $3)
