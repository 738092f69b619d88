-- Copies the jobs $3 of batch $2 to batch $1, with the bodies $4, and returns whether any is a last step that waits.
-- One that is done keeps its result, unless it is in one of the queues $5.
WITH given AS MATERIALIZED (
    SELECT j.*, body, n, is_kept, CASE WHEN NOT is_kept AND runs = 0 AND waits_for IS NULL AND not_before > now() THEN not_before END AS due_at,
           NOT is_kept AND (SELECT pilot_rest IS NOT NULL FROM federation.batches WHERE id = $1) AS is_held
    FROM unnest($3::uuid[], $4::bytea[]) WITH ORDINALITY AS t (id, body, n), LATERAL (
        SELECT * FROM federation.jobs WHERE (batch_id, id) = ($2, t.id) LIMIT 1
    ) AS j, LATERAL (SELECT j.state = 'done' AND j.queue <> ALL($5::text[]) AS is_kept) AS judged
), bodies AS (
    INSERT INTO federation.job_bodies (batch_id, id, body) SELECT $1, id, body FROM given
), results AS (
    INSERT INTO federation.job_results (batch_id, id, result)
    SELECT $1, given.id, result FROM given, LATERAL (
        SELECT result FROM federation.job_results WHERE (batch_id, id) = ($2, given.id) LIMIT 1
    ) AS stored WHERE is_kept
), shared AS (
    INSERT INTO federation.shared_follow_ups SELECT $1, asker, s.id, s.join_id FROM given, LATERAL (
        SELECT * FROM federation.shared_follow_ups WHERE (batch_id, asker) = ($2, given.id) OFFSET 0
    ) AS s WHERE is_kept
), added AS (
    INSERT INTO federation.jobs (batch_id, id, queue, is_urgent, position, parent, root, join_id, join_rule, is_keyed, partition, state, finished_at, waits_for, not_before)
    SELECT $1, id, queue, is_urgent, position, parent, root, join_id, join_rule, is_keyed, partition,
           CASE WHEN is_kept THEN 'done' WHEN join_rule IS NOT NULL THEN 'waiting' WHEN is_held OR due_at IS NOT NULL THEN 'scheduled' ELSE 'ready' END,
           CASE WHEN is_kept THEN finished_at END, CASE WHEN is_held THEN 'pilot' END,
           CASE WHEN is_held THEN coalesce(due_at, now()) + interval '100 years' ELSE due_at END
    FROM given ORDER BY n RETURNING id, state
)
SELECT EXISTS (SELECT FROM added WHERE state = 'waiting')
