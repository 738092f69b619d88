-- Locks up to $3 tracked jobs of queue $1 that ended $2 seconds ago, and returns those that may go.
-- One is kept while its key holds, or its parent or a join still needs it. A cancelled one is kept
-- for as long as its ticket can wait in a queue.
WITH old AS MATERIALIZED (
    SELECT id, state, parent, join_id, finished_at FROM federation.jobs
    WHERE batch_id = 0 AND queue = $1 AND state IN ('done', 'cancelled', 'sent')
      AND coalesce(retained_at, finished_at) < now() - make_interval(secs => $2)
    ORDER BY coalesce(retained_at, finished_at) LIMIT $3 FOR UPDATE SKIP LOCKED
), kept AS (
    UPDATE federation.jobs SET retained_at = now() + interval '1 hour'
    WHERE batch_id = 0 AND id = ANY(ARRAY(
        SELECT id FROM old WHERE CASE state
            WHEN 'cancelled' THEN finished_at > now() - interval '7 days'
            ELSE finished_at + (SELECT unique_for FROM federation.job_keys WHERE id = old.id) > now()
        END
        OR (SELECT state FROM federation.jobs WHERE batch_id = 0 AND id = old.join_id) NOT IN ('done', 'cancelled', 'sent')
        OR (SELECT state FROM federation.jobs WHERE batch_id = 0 AND id = old.parent) NOT IN ('done', 'cancelled', 'sent')
        OR (SELECT true FROM federation.jobs
            WHERE batch_id = 0 AND parent = old.id AND join_rule IS NOT NULL AND state NOT IN ('done', 'cancelled', 'sent')
            ORDER BY seq LIMIT 1)
    )) RETURNING id
)
SELECT ARRAY(SELECT id FROM old EXCEPT SELECT id FROM kept) AS ids, (SELECT count(*) FROM old) AS seen
