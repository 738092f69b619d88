-- Deletes the jobs $2 of batch $1. A key that a producer has locked is being given to a new job, so it is left.
WITH bodies AS (DELETE FROM federation.job_bodies WHERE batch_id = $1 AND id = ANY($2)),
     events AS (DELETE FROM federation.events WHERE batch_id = $1 AND id = ANY($2)),
     results AS (DELETE FROM federation.job_results WHERE batch_id = $1 AND id = ANY($2)),
     costs AS (DELETE FROM federation.job_costs WHERE batch_id = $1 AND id = ANY($2)),
     steps AS (DELETE FROM federation.steps WHERE batch_id = $1 AND id = ANY($2)),
     waits AS (DELETE FROM federation.waits WHERE batch_id = $1 AND id = ANY($2)),
     logs AS (DELETE FROM federation.logs WHERE batch_id = $1 AND id = ANY($2)),
     shared AS (DELETE FROM federation.shared_follow_ups WHERE batch_id = $1 AND asker = ANY($2)),
     keys AS (DELETE FROM federation.job_keys WHERE id = ANY(ARRAY(
         SELECT id FROM federation.job_keys WHERE id = ANY($2) AND batch_id = $1 FOR UPDATE SKIP LOCKED
     )))
DELETE FROM federation.jobs WHERE batch_id = $1 AND id = ANY($2) RETURNING state, lease_until > now() IS TRUE AS is_running
