-- The plain job $1 has succeeded: its checkpoint goes, and its last steps $2 may run.
WITH cleared AS (DELETE FROM federation.checkpoints WHERE id = $1)
UPDATE federation.jobs SET awaits_parent = false WHERE batch_id = 0 AND id = ANY($2)
