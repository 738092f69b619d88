-- Takes the jobs $2 of batch $1 and their descendants out of every join, and cancels those that are
-- not done. A keyed follow-up is left, since other jobs may ask for it. Returns whether it changed any.
WITH RECURSIVE tree AS (
    SELECT j.* FROM unnest($2::uuid[]) AS given (id), LATERAL (
        SELECT id, seq FROM federation.jobs WHERE (batch_id, id) = ($1, given.id) LIMIT 1
    ) AS j
    UNION ALL
    SELECT child.* FROM tree, LATERAL (
        SELECT id, seq FROM federation.jobs j WHERE (batch_id, parent) = ($1, tree.id) AND seq > tree.seq AND NOT is_keyed ORDER BY seq
    ) AS child
), locked AS MATERIALIZED (
    SELECT tree.id, j.is_left, j.is_running FROM tree, LATERAL (
        SELECT is_withdrawn, state IN ('done', 'sent') AS is_left, lease_until > now() AS is_running
        FROM federation.jobs WHERE (batch_id, id) = ($1, tree.id) LIMIT 1 FOR UPDATE
    ) AS j WHERE NOT j.is_withdrawn
), withdrawn AS (
    UPDATE federation.jobs j
    SET is_withdrawn = true, state = CASE WHEN is_left OR is_running THEN state ELSE 'cancelled' END,
        cancelled_at = CASE WHEN NOT is_left THEN coalesce(cancelled_at, now()) END, reason = NULL, cause = NULL,
        finished_at = CASE WHEN is_left OR is_running THEN finished_at ELSE now() END
    FROM locked WHERE (j.batch_id, j.id) = ($1, locked.id)
), unshared AS (
    DELETE FROM federation.shared_follow_ups s USING locked WHERE (s.batch_id, s.asker) = ($1, locked.id)
), noted AS (
    INSERT INTO federation.events (batch_id, id, what, error)
    SELECT $1, id, 'withdrawn', 'a later run of its parent did not ask for it' FROM locked
)
SELECT EXISTS (SELECT FROM locked)
