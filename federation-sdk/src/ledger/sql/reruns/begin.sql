-- Makes batch $1 a rerun of batch $2 from queue $3, with its limits, unless it has jobs. It keeps $2
-- from being forgotten meanwhile. It returns no row if that has happened already.
WITH old AS MATERIALIZED (
    SELECT * FROM federation.batches WHERE id = $2 FOR KEY SHARE
), begun AS (
    UPDATE federation.batches b
    SET rerun_of = old.name, rerun_from = $3, origin = coalesce(old.origin, old.name),
        budget = old.budget, max_dead = old.max_dead, weight = old.weight, window_size = old.window_size
    FROM old WHERE b.id = $1 AND NOT EXISTS (SELECT FROM federation.jobs WHERE batch_id = $1) RETURNING b.id
)
SELECT EXISTS (TABLE begun) AS is_new, (b.rerun_of, b.rerun_from) IS NOT DISTINCT FROM (old.name, $3) AS is_same,
       (SELECT queue FROM federation.jobs WHERE (batch_id, id) = ($2, old.last_step)) AS last_queue,
       (SELECT body FROM federation.job_bodies WHERE (batch_id, id) = ($2, old.last_step)) AS last_step
FROM old, federation.batches b WHERE b.id = $1
