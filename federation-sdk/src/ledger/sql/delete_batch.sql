-- From here on nothing can be added to batch $1. Its name stays behind, so that its tickets are dropped.
WITH gone AS (
    DELETE FROM federation.batches WHERE id = $1 RETURNING name, cancelled_at
), noted AS (
    INSERT INTO federation.forgotten_batches SELECT name, clock_timestamp() FROM gone
    ON CONFLICT (name) DO UPDATE SET forgotten_at = excluded.forgotten_at
), changes AS (DELETE FROM federation.batch_changes WHERE batch_id = $1),
   streaks AS (DELETE FROM federation.streaks WHERE batch_id = $1),
   drawn AS (DELETE FROM federation.pilot_records WHERE batch_id = $1),
   cancels AS (DELETE FROM federation.cancels WHERE batch_id = $1)
SELECT EXISTS (SELECT FROM gone WHERE cancelled_at IS NOT NULL) AS is_cancelled,
       (SELECT count(*) FROM federation.job_states WHERE batch_id = $1 AND public_state IN ('pending', 'running')) AS pending
