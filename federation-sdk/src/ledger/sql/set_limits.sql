-- Sets those of the budget $2, the limit of dead jobs $3, the window $4 and the weight $6 that are given. It lifts
-- a pause at a limit that is raised, or with $5 any pause.
UPDATE federation.batches
SET budget = coalesce($2::numeric, budget), max_dead = coalesce($3, max_dead), window_size = coalesce($4, window_size), weight = coalesce($6, weight),
    paused = CASE WHEN $5 OR paused = 'budget' AND $2::numeric > budget OR paused = 'max_dead' AND $3 > max_dead THEN NULL ELSE paused END
WHERE id = $1
