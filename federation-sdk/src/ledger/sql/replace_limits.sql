-- Replaces the budget and the limit of dead jobs of batch $1. A pause at a limit that is raised or
-- removed becomes an ordinary one.
UPDATE federation.batches
SET budget = $2::numeric, max_dead = $3, paused = CASE
    WHEN paused = 'budget' AND ($2::numeric <= budget) IS NOT TRUE OR paused = 'max_dead' AND ($3 <= max_dead) IS NOT TRUE THEN 'requested'
    ELSE federation.pause_at_budget(paused, cost >= $2::numeric) END
WHERE id = $1
