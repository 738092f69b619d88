-- Deletes all that the plain jobs $1 have stored.
WITH steps AS (DELETE FROM federation.steps WHERE batch_id = -1 AND id = ANY($1)),
     waits AS (DELETE FROM federation.waits WHERE batch_id = -1 AND id = ANY($1))
DELETE FROM federation.checkpoints WHERE id = ANY($1)
