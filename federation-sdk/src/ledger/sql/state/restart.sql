-- Starts jobs again with fresh attempts, each with the body $3 and in the queue $4 if those are
-- set. A job that is not dead restarts only for a new body. With an epoch $5, the request comes from
-- a copy in a DLQ, and counts only while the row is the one that was copied. $7 is a delay in milliseconds.
-- A dead job of a cancelled batch stays as it is.
WITH found AS MATERIALIZED (
    SELECT given.*, j.state, j.runs, j.epoch AS own_epoch, j.queue AS own_queue, b.key, j.is_cancelled,
           (SELECT cancelled_at FROM federation.batches WHERE id = given.batch_id) IS NOT NULL AS is_batch_cancelled,
           coalesce(given.body <> b.body, false) AS is_edit, CASE WHEN given.body <> b.body THEN b.body END AS old_body
    FROM (
        SELECT * FROM unnest($1::bigint[], $2::uuid[], $3::bytea[], $4::text[], $5::bigint[], $7::bigint[])
            WITH ORDINALITY AS t (batch_id, id, body, queue, epoch, delay_ms, n) ORDER BY id
    ) AS given, LATERAL (
        SELECT * FROM federation.job_states WHERE (batch_id, id) = (given.batch_id, given.id) LIMIT 1 FOR UPDATE
    ) AS j, LATERAL (
        SELECT body, key FROM federation.job_bodies WHERE (batch_id, id) = (given.batch_id, given.id) LIMIT 1 FOR UPDATE
    ) AS b
), judged AS MATERIALIZED (
    SELECT *, CASE WHEN state = 'done' THEN 'done'
                   WHEN state = 'dead' AND is_batch_cancelled THEN 'batch_cancelled'
                   WHEN state = 'cancelled' OR is_cancelled OR is_batch_cancelled THEN 'cancelled'
                   WHEN epoch <> own_epoch THEN 'superseded'
                   WHEN state NOT IN ('dead', 'sent') AND (NOT is_edit OR epoch IS NOT NULL) THEN 'pending'
                   WHEN key IS NULL OR state NOT IN ('dead', 'sent') THEN 'restarted'
                   WHEN (federation.take_key(key, own_queue, batch_id, id, coalesce(
                            (SELECT unique_for FROM federation.job_keys k WHERE k.id = found.id), '24 hours'))).id <> id THEN 'key_taken'
                   ELSE 'restarted' END AS answer
    FROM found
), restarted AS (
    UPDATE federation.jobs j
    SET state = CASE WHEN j.state = 'waiting' OR j.state = 'scheduled' AND j.runs = 0 THEN j.state
                     WHEN delay_ms > 0 THEN 'scheduled' ELSE 'ready' END,
        not_before = CASE WHEN delay_ms > 0 THEN now() + delay_ms * interval '1 ms' WHEN j.runs = 0 THEN not_before END,
        waits_for = CASE WHEN j.runs = 0 THEN waits_for END,
        is_replay = j.state = 'dead' AND (SELECT paused FROM federation.batches WHERE id = j.batch_id) IS NOT DISTINCT FROM 'max_dead',
        queue = coalesce(judged.queue, j.queue),
        epoch = federation.next_epoch(j.epoch),
        payload_epoch = CASE WHEN is_edit THEN federation.next_epoch(payload_epoch) ELSE payload_epoch END,
        checkpoint = CASE WHEN NOT is_edit THEN checkpoint END,
        attempt = 1, crashes = 0, losses = 0, run = NULL, lease_until = NULL, started_at = NULL, progress = NULL,
        finished_at = NULL, reason = NULL, cause = NULL, needs_copy = false
    FROM judged WHERE (j.batch_id, j.id) = (judged.batch_id, judged.id) AND answer = 'restarted'
), ended AS (
    UPDATE federation.jobs j SET state = 'cancelled', cancelled_at = coalesce(cancelled_at, now()), reason = NULL, cause = NULL
    FROM judged WHERE (j.batch_id, j.id) = (judged.batch_id, judged.id) AND answer = 'cancelled' AND judged.state = 'dead'
), unkept AS (
    -- The checkpoint goes with the old payload, so no join stands because of it.
    UPDATE federation.jobs j SET is_checkpointed = false FROM judged
    WHERE (j.batch_id, j.parent) = (judged.batch_id, judged.id) AND join_rule IS NOT NULL AND is_checkpointed
      AND answer = 'restarted' AND is_edit
), unwaited AS (
    -- A wait that timed out begins again. A signal was about the old payload.
    DELETE FROM federation.waits w USING judged
    WHERE (w.batch_id, w.id) = (judged.batch_id, judged.id) AND answer = 'restarted'
      AND (is_edit OR signal IS NULL AND sleep = repeat('0', 32)::uuid)
), edited AS (
    UPDATE federation.job_bodies b SET body = judged.body
    FROM judged WHERE (b.batch_id, b.id) = (judged.batch_id, judged.id) AND answer = 'restarted' AND is_edit
), noted AS (
    INSERT INTO federation.events (batch_id, id, what, worker, old_body)
    SELECT batch_id, id, CASE WHEN is_edit THEN 'edited' ELSE 'resent' END, $6, old_body FROM judged WHERE answer = 'restarted'
)
SELECT batch_id, id, answer, is_edit, coalesce(queue, own_queue) AS queue FROM judged ORDER BY n
