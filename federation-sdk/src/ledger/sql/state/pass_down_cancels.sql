-- Marks the next children of jobs that were cancelled. Returns whether there were any such jobs.
WITH next AS MATERIALIZED (
    SELECT * FROM federation.cancels LIMIT 20 FOR UPDATE SKIP LOCKED
), pages AS MATERIALIZED (
    SELECT next.*, page.* FROM next, LATERAL (
        SELECT count(federation.mark_cancelled(next.batch_id, id)) AS marked, max(seq) AS last_seq FROM (
            SELECT id, seq FROM federation.jobs WHERE (batch_id, parent) = (next.batch_id, next.id) AND seq > marked_to
            ORDER BY seq LIMIT 500 FOR UPDATE
        ) AS child
    ) AS page
), advanced AS (
    UPDATE federation.cancels c SET marked_to = last_seq
    FROM pages WHERE (c.batch_id, c.root, c.id) = (pages.batch_id, pages.root, pages.id) AND marked = 500
), finished AS (
    DELETE FROM federation.cancels c
    USING pages WHERE (c.batch_id, c.root, c.id) = (pages.batch_id, pages.root, pages.id) AND marked < 500
)
SELECT EXISTS (SELECT FROM pages)
